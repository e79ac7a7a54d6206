"""The user's files: which of them may enter an image, and their content."""
