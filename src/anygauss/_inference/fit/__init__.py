"""`fit`, stage by stage: search, refine, weigh, move."""
