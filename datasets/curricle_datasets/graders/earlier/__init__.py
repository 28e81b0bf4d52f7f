"""Graders as they were before a correction, for the folders that began with them. Nothing here may change."""
