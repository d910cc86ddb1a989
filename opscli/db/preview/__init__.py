"""What a statement would do, found by reading alone: never by running it and rolling back."""

from opscli.db.preview.explain import explain_sql
from opscli.db.preview.write import Preview, preview_write

__all__ = ["Preview", "explain_sql", "preview_write"]
