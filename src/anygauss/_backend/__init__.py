"""Layer 1: what anygauss asks of an array library."""
