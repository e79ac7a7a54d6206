"""From a passing image to a running job: the registry, what is attached there, and xpk."""
