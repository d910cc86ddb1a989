"""SQLAlchemy Core statements as SQL for one session."""

from collections.abc import Sequence
from functools import cache

from sqlalchemy.engine import Dialect as Compiler
from sqlalchemy.sql import ClauseElement
from sqlalchemy.sql.compiler import SQLCompiler

from opscli.db.lexer import Dialect
from opscli.db.params import literal
from opscli.db.session import Params


@cache
def _compiler(engine: str) -> Compiler:
    # The base dialects, because a driver's own adds casts and imports the driver.
    if engine == "sqlite":
        from sqlalchemy.dialects.sqlite.base import SQLiteDialect

        return SQLiteDialect(paramstyle="qmark")
    if engine == "postgresql":
        from sqlalchemy.dialects.postgresql.base import PGDialect

        return PGDialect(paramstyle="format")  # type: ignore[no-untyped-call]
    from sqlalchemy.dialects.mysql.base import MySQLDialect

    return MySQLDialect(paramstyle="format", is_mariadb=engine == "mariadb")


def compiled(
    statement: ClauseElement, params: Params | None, dialect: Dialect
) -> tuple[str, Sequence[object]]:
    """The text, and the values that are left for the driver to bind."""
    result = statement.compile(dialect=_compiler(dialect.engine))
    values: Sequence[object] = ()
    sql = str(result)
    if isinstance(result, SQLCompiler):
        expanded = result.construct_expanded_state(dict(params or {}), escape_names=False)
        sql, values = expanded.statement, expanded.positional_parameters
    if dialect.engine == "sqlite":
        return sql, values
    return sql % tuple(literal(value, dialect) for value in values), ()
