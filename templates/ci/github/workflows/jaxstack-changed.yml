[% from "parts.j2" import checkout with context %]
name: changed stacks

on:
  workflow_call:
    inputs:
      since:
        description: The commit to compare with. Without one, every stack counts.
        type: string
    outputs:
      stacks:
        description: The stacks' names, as a JSON list
        value: ${{ jobs.changed.outputs.stacks }}

permissions:
  contents: read

jobs:
  changed:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    outputs:
      stacks: ${{ steps.changed.outputs.stacks }}
    steps:
[[ checkout(", fetch-depth: 0") ]]
      - id: changed
        run: [[ jaxstack ]] changed --since "$SINCE" --github >> "$GITHUB_OUTPUT"
        env:
          SINCE: ${{ inputs.since }}
