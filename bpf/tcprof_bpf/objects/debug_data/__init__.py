"""Where in the source a tail call comes from, by BTF and DWARF."""
