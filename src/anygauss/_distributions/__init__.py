"""Layer 3, beside the density: Gaussians and importance weights."""
