"""The verdict on SQL: each statement is a read, a change of rows, or administration."""

from opscli.db.guard.judge import judge, require_read
from opscli.db.guard.verdict import Catalog, Statement

__all__ = ["Catalog", "Statement", "judge", "require_read"]
