"""Running recorded or traced kernel code natively, in a sandboxed child process, and timing it."""
