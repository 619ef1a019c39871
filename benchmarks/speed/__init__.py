"""Every method beside its fastest peer, and beside the limit."""
