"""Every method of `anygauss.backend.Backend`."""
