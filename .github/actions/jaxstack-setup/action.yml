name: Install jaxstack
description: Puts jaxstack on PATH, from an environment outside the checkout.
inputs:
  source:
    description: What pip installs jaxstack from, such as git+https://HOST/OWNER/jaxstack@COMMIT
    required: true
runs:
  using: composite
  steps:
    - name: Install jaxstack
      shell: bash
      env:
        SOURCE: ${{ inputs.source }}
      run: |
        if [ -z "$SOURCE" ]; then
          echo "::error::Set the repository variable JAXSTACK_SOURCE to what pip installs jaxstack from:" \
            "gh variable set JAXSTACK_SOURCE --body git+https://HOST/OWNER/jaxstack@COMMIT"
          exit 1
        fi
        # In a job's container, the checkout belongs to another user.
        git config --global --add safe.directory '*'
        python3 -m venv "$RUNNER_TEMP/jaxstack"
        "$RUNNER_TEMP/jaxstack/bin/pip" install --quiet --editable "$SOURCE"
        echo "$RUNNER_TEMP/jaxstack/bin" >> "$GITHUB_PATH"
