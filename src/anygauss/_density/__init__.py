"""Layer 3: the user's density, as a safe function of flat rows."""
