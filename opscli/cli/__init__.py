"""From an argument list to a request for the gate."""
