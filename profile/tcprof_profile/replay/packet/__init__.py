"""Running a trace on this CPU: a real packet's whole path, with the kernel's helpers and maps."""
