"""Layer 4: batched L-BFGS."""
