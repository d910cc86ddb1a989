"""Results as JSON, JSON Lines, CSV and tables."""
