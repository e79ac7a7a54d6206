"""jaxstack beside the other ways to get the same image into a registry: `make bench`."""
