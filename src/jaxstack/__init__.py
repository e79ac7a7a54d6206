"""Pinned, tested JAX container images."""

__version__ = "0.2.0"
