"""What a call or a packet costs, from a measurement."""
