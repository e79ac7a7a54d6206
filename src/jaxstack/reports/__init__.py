"""Comparing two images, and the matrix as one page."""
