"""The base: an operating system, the stack's Debian packages and a Python. Both engines start from it."""
