"""Source lines, inlined frames and type layouts, from an object's BTF and DWARF."""
