"""`fit`: a first pass of fixed shape, then whatever more the posterior turns out to need."""
