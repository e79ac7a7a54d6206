name: test-matrix

on:
  schedule:
    - cron: "43 2 * * 6"
  workflow_dispatch:

permissions:
  contents: read

concurrency: test-matrix

jobs:
  # In two parts, each with a runner's disk and six hours to itself.
  test-matrix:
    strategy:
      fail-fast: false
      matrix:
        part: [tests/doctor, --ignore=tests/doctor]
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    container:
      image: python:3.12-trixie
      options: --privileged --init
      volumes: [/tmp, "/usr/local/lib/android:/spare/android", "/usr/share/dotnet:/spare/dotnet", "/usr/local/.ghcup:/spare/ghc"]
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false, fetch-depth: 0}
      - run: make room SPARE=/spare
      - run: make test-matrix
        env:
          ARGS: ${{ matrix.part }}
