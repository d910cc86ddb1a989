from typing import Annotated

from typer import Argument, Option

from opscli.commands.table import command
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan

Db = Annotated[str | None, Option(help="The database, where there are several.", metavar="NAME")]
Params = Annotated[
    list[str] | None, Option(help="Bind :NAME in the SQL. Repeatable.", metavar="NAME=VALUE")
]


@command(
    "db.query",
    effect="either",
    targets=("database", "db"),
    statement="sql",
    lists=True,
    example="opscli db query --env prod 'SELECT id, status FROM orders LIMIT 5'",
)
def query(
    access: ReadAccess,
    sql: Annotated[str, Argument(help="The SQL, or - for stdin.")] = "",
    db: Db = None,
    param: Params = None,
    expect_rows: Annotated[
        int | None, Option(help="Roll back unless exactly N rows change.", min=0, metavar="N")
    ] = None,
    no_undo: Annotated[bool, Option("--no-undo", help="Do not save the rows for db undo.")] = False,
) -> Plan:
    """Run SQL. Anything but a harmless read needs --write."""
    from opscli.db.query import plan_query

    return plan_query(access, sql, db, param or [], expect_rows, no_undo=no_undo)


@command("db.list", targets=("database", None), lists=True, example="opscli db list --env prod")
def list_(access: ReadAccess, db: Db = None) -> Plan:
    """List the environment's databases."""
    from opscli.db.listing import plan_list

    return plan_list(access, db)


@command("db.tables", targets=("database", "db"), lists=True, example="opscli db tables 'order*'")
def tables(
    access: ReadAccess,
    pattern: Annotated[str | None, Argument(help="A glob, or part of a name.")] = None,
    db: Db = None,
) -> Plan:
    """List tables and views, with estimated rows and sizes."""
    from opscli.db.schema.tables import plan_tables

    return plan_tables(access, db, pattern)


@command("db.describe", targets=("database", "db"), example="opscli db describe orders customers")
def describe(
    access: ReadAccess,
    tables: Annotated[list[str], Argument(help="Tables or views.", metavar="TABLE...")],
    db: Db = None,
) -> Plan:
    """Show columns, keys, indexes and foreign keys."""
    from opscli.db.schema.describe import plan_describe

    return plan_describe(access, db, tables)


@command(
    "db.activity", targets=("database", "db"), lists=True, example="opscli db activity --env prod"
)
def activity(access: ReadAccess, db: Db = None) -> Plan:
    """Show running statements, who blocks whom, and replication lag."""
    from opscli.db.activity.report import plan_activity

    return plan_activity(access, db)


@command("db.top", targets=("database", "db"), lists=True, example="opscli db top --limit 5")
def top(
    access: ReadAccess,
    db: Db = None,
    by: Annotated[str, Option(help="total, mean, calls or rows.", metavar="ORDER")] = "total",
) -> Plan:
    """List the costliest statements, from the server's own statistics."""
    from opscli.db.activity.top import plan_top

    return plan_top(access, db, by)


@command(
    "db.export",
    exports=True,
    targets=("database", "db"),
    statement="sql",
    example="opscli db export --as jsonl 'SELECT * FROM orders'",
)
def export(
    access: ReadAccess,
    sql: Annotated[str, Argument(help="The SQL, or - for stdin.")] = "",
    db: Db = None,
    param: Params = None,
    file_format: Annotated[str, Option("--as", help="csv or jsonl.", metavar="FORMAT")] = "csv",
) -> Plan:
    """Stream a large result into opscli's export folder."""
    from opscli.db.export.plan import plan_export

    return plan_export(access, sql, db, param or [], file_format)


@command("db.grants", targets=("database", "db"), lists=True, example="opscli db grants --env prod")
def grants(
    access: ReadAccess,
    db: Db = None,
    account: Annotated[
        str, Option(help="The account to print the GRANTs for.", metavar="NAME")
    ] = "opscli_reader",
) -> Plan:
    """Show what the account can do beyond reading, and a least-privilege one."""
    from opscli.db.grants.plan import plan_grants

    return plan_grants(access, db, account)


@command(
    "db.undo",
    effect="write",
    targets=("database", None),
    reads_as="db.query",
    example="opscli --write db undo --env prod 1k2f9c0a7be3d4",
)
def undo(
    access: ReadAccess,
    write_id: Annotated[str, Argument(help="The write's audit id.", metavar="ID")],
    db: Db = None,
) -> Plan:
    """Put back the rows that a write changed."""
    from opscli.db.undo import plan_undo

    return plan_undo(access, write_id, db)


@command(
    "db.kill",
    effect="write",
    targets=("database", "db"),
    reads_as="db.activity",
    example="opscli --write db kill --env prod 4711",
)
def kill(
    access: ReadAccess,
    session: Annotated[int, Argument(help="Its id, from db activity.", min=0)],
    db: Db = None,
    terminate: Annotated[bool, Option("--terminate", help="End the whole session.")] = False,
    victim: Annotated[
        str | None, Option(help="Refuse unless it is still this one, from --dry-run.", metavar="ID")
    ] = None,
) -> Plan:
    """Cancel a session's statement, or end the session."""
    from opscli.db.activity.kill import plan_kill

    return plan_kill(access, db, session, terminate, victim)
