"""What every part shares: errors, outside tools, estimates and saved files."""

__version__ = "0.1.0"
