"""`fit` on CuPy, Torch CUDA and JAX, against NumPyro's NUTS on the same card."""
