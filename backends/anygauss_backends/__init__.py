"""The backends that come with anygauss. Each module defines `backend`."""
