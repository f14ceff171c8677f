"""Whether one result is worse than another."""
