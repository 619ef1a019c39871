"""Layer 6: what the methods return, and how it is shown."""
