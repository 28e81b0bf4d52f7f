"""Curricula: which problems each step trains on."""
