name: publish

on:
  push:
    branches: [main]
  workflow_dispatch:
    inputs:
      refresh_base:
        description: Publish new revs with today's Debian packages
        type: boolean
        default: false

permissions:
  contents: read

jobs:
  plan:
    if: github.ref == 'refs/heads/main' && vars.WORKLOAD_IDENTITY_PROVIDER != ''
    uses: ./.github/workflows/changed.yml
    with:
      since: ${{ github.event.before }}

  publish:
    needs: plan
    if: needs.plan.outputs.stacks != '[]'
    permissions:
      contents: read
      id-token: write
    strategy:
      fail-fast: false
      matrix:
        stack: ${{ fromJSON(needs.plan.outputs.stacks) }}
    # A registry cannot reserve a tag, so one job at a time numbers a stack's revs.
    concurrency: publish-${{ matrix.stack }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: python:3.12-trixie
      options: --privileged
      volumes: [/tmp, "/usr/local/lib/android:/spare/android", "/usr/share/dotnet:/spare/dotnet", "/usr/local/.ghcup:/spare/ghc"]
    env:
      STACK: ${{ matrix.stack }}
      JAXSTACK_REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@3d3c42e5aac5ba805825da76410c181273ba90b1 # v7.0.1
        with: {persist-credentials: false}
      - uses: ./.github/actions/build
        env:
          ARGS: --locked ${{ inputs.refresh_base && '--refresh-base' || '' }}
      # The token is short-lived, so it is fetched after the build.
      - id: auth
        uses: google-github-actions/auth@7c6bc770dae815cd3e89ee6cdf493a5fab2cc093 # v3.0.0
        with:
          workload_identity_provider: ${{ vars.WORKLOAD_IDENTITY_PROVIDER }}
          service_account: ${{ vars.SERVICE_ACCOUNT }}
          token_format: access_token
          create_credentials_file: false
          export_environment_variables: false
      - run: .venv/bin/jaxstack login --username oauth2accesstoken
        env:
          JAXSTACK_REGISTRY_PASSWORD: ${{ steps.auth.outputs.access_token }}
      - run: make push >> "$GITHUB_STEP_SUMMARY"
        env:
          JAXSTACK_SIGNING_KEY: ${{ secrets.COSIGN_KEY && 'env://COSIGN_KEY' || '' }}
          COSIGN_KEY: ${{ secrets.COSIGN_KEY }}
          COSIGN_PASSWORD: ${{ secrets.COSIGN_PASSWORD }}
