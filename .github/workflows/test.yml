name: test

on: pull_request

permissions:
  contents: read

concurrency:
  group: test-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: python:3.12-trixie
      options: --privileged --init
      volumes: [/tmp, "/usr/local/lib/android:/spare/android", "/usr/share/dotnet:/spare/dotnet", "/usr/local/.ghcup:/spare/ghc"]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false, fetch-depth: 0}
      - run: make room SPARE=/spare
      - run: make test

  unit:
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"] # the oldest and the newest that jaxstack runs on
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    container:
      image: python:${{ matrix.python }}-trixie
      options: --init
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - run: make test-unit
