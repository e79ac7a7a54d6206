"""Stack -> Declared: the matrix's requirements, and the files and locks of the user's project."""
