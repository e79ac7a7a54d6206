"""Code that runs in child processes. Only these modules import what is examined."""
