"""Vector norms and normalisation, with the squares kept in range."""
