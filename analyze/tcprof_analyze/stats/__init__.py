"""Statistics that know nothing of tail calls."""
