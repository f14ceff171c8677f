"""What a trace shows: where its instructions go, and what changed between two."""
