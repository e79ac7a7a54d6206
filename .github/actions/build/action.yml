name: Build one stack
description: Builds and checks the stack in $STACK, and writes the checks to the job summary.
runs:
  using: composite
  steps:
    - run: make room SPARE=/spare
      shell: bash
    # Each run saves under a new key, so that a refreshed base replaces the one before it.
    - uses: actions/cache@27d5ce7f107fe9357f9df03efb73ab90386fccae # v5.0.5
      with:
        path: |
          ~/.cache/jaxstack/blobs
          ~/.cache/jaxstack/records
        key: layers/${{ env.STACK }}/${{ github.run_id }}
        restore-keys: layers/${{ env.STACK }}/
    - run: make image
      shell: bash
    - if: ${{ !cancelled() }}
      run: .venv/bin/jaxstack report --markdown "$STACK" >> "$GITHUB_STEP_SUMMARY"
      shell: bash
