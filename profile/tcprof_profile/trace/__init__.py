"""Tracing a test run exactly, an instruction at a time, in an emulated guest."""
