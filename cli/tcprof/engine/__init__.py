"""What the commands do: opening their subjects, measuring and judging. It returns data, and never prints."""
