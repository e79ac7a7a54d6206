"""The package index: where it is, what it offers, and fetching from it."""
