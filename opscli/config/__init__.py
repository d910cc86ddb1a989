"""The inventory and secret references."""
