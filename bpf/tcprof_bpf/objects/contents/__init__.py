"""What globals, maps and the context hold when a run starts. Start at `state`."""
