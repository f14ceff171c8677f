"""Traffic of many flows, made from one packet or read from a capture, for the runner to feed."""
