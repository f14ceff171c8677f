"""The C program that loads and runs BPF programs on any machine, and its client."""
