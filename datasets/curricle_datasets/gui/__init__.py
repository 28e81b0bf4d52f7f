"""Acting on screenshots, as in GUI-R1: actions, gold answers and records."""
