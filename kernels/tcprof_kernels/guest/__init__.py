"""Booting a kernel under QEMU."""
