"""Problem -> Pins."""
