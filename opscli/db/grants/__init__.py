"""`db grants`."""
