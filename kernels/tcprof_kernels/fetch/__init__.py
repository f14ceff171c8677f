"""Getting a bootable kernel: from a distribution, a package or a built tree."""
