"""The approval page: what a browser is shown, and what its buttons do."""
