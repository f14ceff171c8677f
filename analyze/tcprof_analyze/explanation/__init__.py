"""Which suspects account for a gap, from an experiment."""
