"""Functions of a matrix through its eigenvalues or singular values."""
