"""Prepares and describes users' objects."""
