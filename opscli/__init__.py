"""A guard-railed operations CLI. Every call imports this file, so it imports nothing."""

__version__ = "0.1.0"
