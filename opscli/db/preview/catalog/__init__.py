"""Tables, keys, triggers and foreign keys, read from the catalog once a session."""

from collections.abc import Sequence
from functools import cache

from opscli.db.preview.catalog.mysql import MysqlCatalog
from opscli.db.preview.catalog.postgresql import PostgresqlCatalog
from opscli.db.preview.catalog.sqlite import SqliteCatalog
from opscli.db.preview.catalog.table import Column, EngineCatalog, ForeignKey, Table, Trigger
from opscli.db.session import Session

__all__ = ["Column", "ForeignKey", "Table", "Tables", "Trigger"]


class Tables:
    """The same table is always the same object, however a statement spells its name."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.catalog: EngineCatalog
        if session.dialect.mysql_family:
            self.catalog = MysqlCatalog(session)
        elif session.engine == "postgresql":
            self.catalog = PostgresqlCatalog(session)
        else:
            self.catalog = SqliteCatalog(session)
        self._read = cache(self.catalog.table)
        self._known: dict[tuple[str, str], Table] = {}
        self.children = cache(self.catalog.children)

    def find(self, parts: Sequence[str]) -> Table | None:
        table = self._read(parts[-2] if len(parts) > 1 else None, parts[-1])
        return table and self._known.setdefault((table.schema, table.name), table)
