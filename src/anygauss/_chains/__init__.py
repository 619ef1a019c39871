"""Hamiltonian chains, in coordinates that they learn for themselves."""
