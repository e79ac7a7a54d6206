name: Build one stack
description: Builds and checks the stack in $STACK, and writes the checks to the job summary.
inputs:
  options:
    description: More options for `jaxstack build`
    default: ""
runs:
  using: composite
  steps:
    - run: find /spare -mindepth 2 -delete
      shell: bash
    - run: apt-get update && apt-get install -y --no-install-recommends bubblewrap mmdebstrap
      shell: bash
    - run: [[ jaxstack ]] build --locked $OPTIONS "$STACK"
      shell: bash
      env:
        OPTIONS: ${{ inputs.options }}
    - if: ${{ !cancelled() }}
      run: [[ jaxstack ]] report --markdown "$STACK" >> "$GITHUB_STEP_SUMMARY"
      shell: bash
