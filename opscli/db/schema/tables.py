"""`db tables`."""

from fnmatch import fnmatchcase

from opscli.db.connect import reader
from opscli.db.schema.catalog import Table, within_reach
from opscli.db.schema.sizes import Estimate, estimates
from opscli.errors import suggest
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading
from opscli.wording import counted


def plan_tables(access: ReadAccess, db: str | None, pattern: str | None) -> Plan:
    database = access.env.database(db)

    def run(access: ReadAccess) -> Result:
        with reader(access, database) as session:
            known = within_reach(session, [pattern] if pattern else [])
            found = [table for table in known if not pattern or _matches(table, pattern)]
            # The gate cuts the list there, and measuring is the slow part.
            sizes = estimates(session, found[: access.limits.rows])
        if pattern and not found:
            hint = suggest(pattern, [table.label for table in known])
            access.warn(f"No table matches {pattern!r}. {hint}")
        rows = [
            {"name": table.label, "kind": table.kind, **sizes.get(table, Estimate())._asdict()}
            for table in found
        ]
        return Result(
            {"database": database.name, "tables": rows},
            listing="tables",
            headline=f"{counted(len(rows), 'table')} in {database.name}; figures are estimates",
        )

    return reading(f"List the tables of {database.name} from its catalog", database.name, run)


def _matches(table: Table, pattern: str) -> bool:
    wanted = pattern.casefold()
    names = [table.name.casefold()] + ([table.full_name.casefold()] if "." in wanted else [])
    return any(wanted in name or fnmatchcase(name, wanted) for name in names)
