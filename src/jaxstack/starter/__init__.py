"""A first stacks.yaml, written from what a project's own files say."""
