"""Sampling programs with perf."""
