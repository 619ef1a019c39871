"""Layer 5: the methods, as pure functions of a `Problem`. None of them raises."""
