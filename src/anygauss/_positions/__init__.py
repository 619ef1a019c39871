"""Layer 2: positions, as users write them and as flat unconstrained vectors."""
