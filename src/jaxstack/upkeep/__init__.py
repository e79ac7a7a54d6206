"""Keeping the matrix current: adding a release, moving a pin, comparing, bisecting and reporting."""
