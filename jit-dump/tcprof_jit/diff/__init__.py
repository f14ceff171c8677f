"""Comparing the images of two recordings."""
