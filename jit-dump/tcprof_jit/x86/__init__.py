"""Decoding, printing and assembling x86-64 instructions."""
