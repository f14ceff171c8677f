"""From an object in any loader's conventions to a copy that libbpf opens. Start at `declared`."""
