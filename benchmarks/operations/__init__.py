"""Times of what no peer covers, and how time and memory scale."""
