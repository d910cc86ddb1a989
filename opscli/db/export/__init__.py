"""`db export`."""
