"""Databases: the read guard, one module an engine, previews, undo and schema."""
