"""One module an engine, each a `link.Link`, and what they share."""
