"""Layer 7: the public calls. They check arguments, run a method, and raise or warn."""
