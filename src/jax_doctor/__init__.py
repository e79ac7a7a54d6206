"""Finds broken JAX environments on a CPU. Needs only the standard library."""
