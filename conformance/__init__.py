"""The suite that every backend must pass. See README.md."""
