"""Whether a recording's tail calls still mean what they should."""
