"""`db describe`."""

from collections.abc import Callable, Sequence
from typing import Any

from opscli.db.connect import reader
from opscli.db.hidden import MASK, hidden_in
from opscli.db.schema.catalog import Table, TableColumn, columns_of, find, within_reach
from opscli.db.schema.indexes import Index, indexes_of
from opscli.db.schema.reflection import constraints_of
from opscli.db.schema.sizes import estimates
from opscli.db.session import Session, SqlError
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading
from opscli.safety.redaction import redact_assignments, redact_sql
from opscli.wording import counted, listed

MOST_TABLES = 50

Description = dict[str, Any]


def plan_describe(access: ReadAccess, db: str | None, names: Sequence[str]) -> Plan:
    database = access.env.database(db)
    if len(names) > MOST_TABLES:
        raise Invalid(
            "too_many_tables",
            f"db describe takes at most {MOST_TABLES} tables, not {len(names)}.",
            "Describe fewer at a time.",
        )

    def run(access: ReadAccess) -> Result:
        with reader(access, database) as session:
            known = within_reach(session, names)
            tables = list(dict.fromkeys(find(known, name, database.name) for name in names))
            columns, sizes = columns_of(session, tables), estimates(session, tables)
            described = [
                {"name": table.label, "kind": table.kind, **sizes[table]._asdict()}
                | _parts(access, session, table, columns[table])
                for table in tables
            ]
        return Result(
            {"database": database.name, "tables": described},
            listing="tables",
            text=[line for table in described for line in _lines(table)][:-1],
        )

    return reading(f"Describe {listed(names)} from the catalog", database.name, run)


def _parts(
    access: ReadAccess, session: Session, table: Table, columns: Sequence[TableColumn]
) -> Description:
    hidden = hidden_in(session, access.policy, table.name, [c.name for c in columns], table.schema)

    def shown(sql: str) -> str:
        # A check or a predicate can list the values that `hide` covers, but not a credential's.
        mentions = access.policy.read.hide and any(it.casefold() in sql.casefold() for it in hidden)
        return redact_sql(sql, literals=True) if mentions else redact_assignments(sql)

    parts: Description = {"columns": [_column(c, c.name in hidden, shown) for c in columns]}
    if table.kind == "view":
        return parts
    parts["indexes"] = [_index(index, shown) for index in indexes_of(session, table)]
    try:
        parts |= constraints_of(session, table)
    except SqlError as error:
        if not error.denied:
            raise
        access.warn(
            f"The keys and checks of {table.label} are left out: an account with only column "
            f"privileges cannot see them. It needs SHOW VIEW ON {table.full_name}."
        )
    for check in parts.get("checks", ()):
        check["sql"] = shown(check["sql"])
    return parts


def _column(column: TableColumn, hidden: bool, shown: Callable[[str], str]) -> Description:
    optional = {
        "default": column.default and (MASK if hidden else redact_assignments(column.default)),
        "generated": shown(column.generated) if column.generated else None,
        "extra": column.extra or None,
        "comment": redact_assignments(column.comment) if column.comment else None,
        "hidden": hidden or None,
    }
    # An ENUM lists the very values that it holds.
    kind = redact_sql(column.type, literals=True) if hidden and "'" in column.type else column.type
    return {"name": column.name, "type": kind, "nullable": column.nullable} | _present(optional)


def _index(index: Index, shown: Callable[[str], str]) -> Description:
    optional = {
        "method": None if index.method == "btree" else index.method,
        "where": index.where and shown(index.where),
        "usable": None if index.usable else False,
    }
    columns = [shown(part) if "'" in part else part for part in index.parts]
    return {"name": index.name, "columns": columns, "unique": index.unique} | _present(optional)


def _present(facts: Description) -> Description:
    return {key: value for key, value in facts.items() if value is not None}


def _lines(table: Description) -> list[str]:
    size = "" if table["rows"] is None else f", about {counted(table['rows'], 'row')}"
    lines = [f"{table['name']} ({table['kind']}{size})"]
    names, types = (
        max((len(c[key]) for c in table["columns"]), default=0) for key in ("name", "type")
    )
    for column in table["columns"]:
        notes = [] if column["nullable"] else ["not null"]
        notes += [f"{key} {column[key]}" for key in ("default", "generated") if key in column]
        notes += [column["extra"]] if "extra" in column else []
        notes += ["hidden"] if "hidden" in column else []
        notes += [f"-- {column['comment']}"] if "comment" in column else []
        line = f"  {column['name']:{names}}  {column['type']:{min(types, 30)}}  {', '.join(notes)}"
        lines.append(line.rstrip())
    if table.get("primary_key"):
        lines.append(f"  primary key ({', '.join(table['primary_key'])})")
    for index in table.get("indexes", ()):
        notes = [f" {key} {index[key]}" for key in ("method", "where") if key in index]
        notes += [" (not usable)"] if "usable" in index else []
        kind = "unique index" if index["unique"] else "index"
        lines.append(f"  {kind} {index['name']} ({', '.join(index['columns'])}){''.join(notes)}")
    for key in table.get("foreign_keys", ()):
        rules = "".join(
            f" {rule.replace('_', ' ')} {key[rule]}"
            for rule in ("on_delete", "on_update")
            if rule in key
        )
        lines.append(
            f"  foreign key ({', '.join(key['columns'])}) references {key['references']} "
            f"({', '.join(key['referenced_columns'])}){rules}{_unproven(key)}"
        )
    checks = (f"  check {check['sql']}{_unproven(check)}" for check in table.get("checks", ()))
    return [*lines, *checks, ""]


def _unproven(constraint: dict[str, Any]) -> str:
    return "".join(f" (not {word})" for word in ("enforced", "validated") if word in constraint)
