"""Timing programs inside a running kernel."""
