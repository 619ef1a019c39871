"""Whether the standard errors that `fit` reports are its real errors."""
