"""Models from NumPyro, PyMC and Pyro, and hand-offs to their samplers."""
