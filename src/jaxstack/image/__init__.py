"""ImageSpec -> Image."""
