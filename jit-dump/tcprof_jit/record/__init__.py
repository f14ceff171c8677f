"""Recording and auditing the images of a running kernel."""
