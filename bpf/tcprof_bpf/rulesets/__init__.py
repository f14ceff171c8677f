"""Generated XDP rules, their two builds and their packets."""
