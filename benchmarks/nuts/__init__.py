"""The time from the end of a script's imports to 1000 draws, against NUTS."""
