"""Keys and checks, from SQLAlchemy's reflection over a read session's own connection."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from sqlalchemy import Inspector, create_engine, exc, inspect
from sqlalchemy.pool import NullPool

from opscli.db.schema.catalog import Table, about
from opscli.db.session import Session, SqlError

_URLS = {
    "mysql": "mysql+pymysql://",
    "mariadb": "mariadb+pymysql://",
    "postgresql": "postgresql+psycopg://",
    "sqlite": "sqlite://",
}
# Reflection misses a check that MariaDB prints beside its column, as it does for every JSON column.
_MARIADB_CHECKS = """
    SELECT CONSTRAINT_NAME, CHECK_CLAUSE FROM information_schema.CHECK_CONSTRAINTS
    WHERE CONSTRAINT_SCHEMA = {schema} AND TABLE_NAME = {names}"""
_RULES = {"ondelete": "on_delete", "onupdate": "on_update"}
# Constraints that the table's rows may break. Only PostgreSQL 18 has conenforced.
_POSTGRESQL_UNPROVEN = """SELECT conname, to_jsonb(k) ->> 'conenforced' = 'false', CASE contype
    WHEN 'c' THEN pg_get_expr(conbin, conrelid, true)
    WHEN 'n' THEN (SELECT quote_ident(attname) || ' IS NOT NULL' FROM pg_catalog.pg_attribute
      WHERE attrelid = conrelid AND attnum = conkey[1]) END
  FROM pg_catalog.pg_constraint k WHERE conrelid = to_regclass(:name) AND NOT convalidated"""


class _Borrowed:
    """The session's connection. SQLAlchemy may query it, but neither end nor alter it."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connection, name)

    def _ignored(self, *_: object, **__: object) -> None:
        pass

    commit = rollback = close = add_notice_handler = create_function = _ignored


def constraints_of(session: Session, table: Table) -> dict[str, Any]:
    with _inspector(session) as inspector:
        where = table.name, None if table.unqualified else table.schema
        primary_key = inspector.get_pk_constraint(*where)["constrained_columns"]
        foreign_keys = [_foreign_key(dict(key)) for key in inspector.get_foreign_keys(*where)]
        checks = {
            (each["name"], each["sqltext"]) for each in inspector.get_check_constraints(*where)
        }
    if session.engine == "mariadb":
        checks.update(session.fetch(about(session, _MARIADB_CHECKS, table.schema, [table.name])))
    unproven: dict[str | None, dict[str, bool]] = {}
    if session.engine == "postgresql":
        named = {"name": session.quote(table.schema, table.name)}
        for name, ignored, sql in session.fetch(_POSTGRESQL_UNPROVEN, named):
            unproven[name] = {"enforced" if ignored else "validated": False}
            if sql:
                checks = {check for check in checks if check[0] != name} | {(name, sql)}
    return {
        "primary_key": primary_key,
        "foreign_keys": [key | unproven.get(key["name"], {}) for key in foreign_keys],
        "checks": [
            {"name": name, "sql": sql} | unproven.get(name, {})
            for name, sql in sorted(checks, key=str)
        ],
    }


@contextmanager
def _inspector(session: Session) -> Iterator[Inspector]:
    options = {"use_native_hstore": False} if session.engine == "postgresql" else {}
    engine = create_engine(
        _URLS[session.engine], creator=lambda: _Borrowed(session.raw), poolclass=NullPool, **options
    )
    try:
        # It warns of column types that it does not know, and columns are not taken from it.
        with (
            warnings.catch_warnings(action="ignore", category=exc.SAWarning),
            engine.connect() as c,
        ):
            yield inspect(c)
    except exc.DBAPIError as error:
        cause: Any = error.orig
        number = cause.args[0] if session.dialect.mysql_family else getattr(cause, "sqlstate", "")
        raise SqlError.of(str(number), str(cause.args[-1]), "Try again.") from error
    except exc.NoSuchTableError as error:
        raise SqlError.of("", f"The table {error} has just been dropped.", "Try again.") from error


def _foreign_key(key: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": key["name"],
        "columns": key["constrained_columns"],
        "references": ".".join(filter(None, [key["referred_schema"], key["referred_table"]])),
        "referenced_columns": key["referred_columns"],
    } | {_RULES[rule]: action for rule, action in key["options"].items() if rule in _RULES}
