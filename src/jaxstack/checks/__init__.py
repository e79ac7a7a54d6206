"""Image -> Report."""
