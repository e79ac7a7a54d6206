"""Pins: their file format, their origins, what differs between them, and their downloads."""
