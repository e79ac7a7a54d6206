"""What the tests build and start: wheels, an index, a registry, a Docker daemon and projects."""
