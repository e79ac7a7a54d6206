"""Pinned, tested JAX container images."""

__version__ = "0.1.0"
