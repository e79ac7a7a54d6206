"""Digests, layers and layouts, after the OCI image specification. Nothing here knows of JAX."""
