"""Honesty of the verdict on seeded random targets with known answers."""
