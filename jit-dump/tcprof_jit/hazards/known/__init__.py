"""The hazards. Each `Hazard` in a module here is found by `suspects`, so a new one is a new file."""
