"""What the tests share: the array libraries, densities and assertions."""
