"""Gaussians, constraints and importance weights, against closed forms."""
