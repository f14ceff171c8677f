"""The replay process: its harness, its memory, and the limits that it runs under."""
