"""BPF objects as files: ELF, BTF, functions and instructions. Nothing here needs a kernel."""
