"""Reading a JIT image: its frames, sites and thunks, and the path of a call."""
