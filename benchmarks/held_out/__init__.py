"""Accuracy on five targets that are kept out of all tuning."""
