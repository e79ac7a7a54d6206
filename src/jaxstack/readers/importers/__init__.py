"""Reading a project's own lock: uv.lock, pylock.toml or poetry.lock."""
