"""Recorded code, vetted and freed from its addresses."""
