"""Figures. Each kind returns a `Chart`, which is plain data, and `canvas` draws one with Matplotlib."""
