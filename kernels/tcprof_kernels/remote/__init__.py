"""Kernels on other computers."""
