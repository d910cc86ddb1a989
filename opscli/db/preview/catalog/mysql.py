"""The catalog of MySQL and MariaDB, which shows an account only what it has privileges on."""

import json
import re
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from typing import Any

from opscli.db.lexer import name_of, tokenize
from opscli.db.preview.catalog.table import (
    ROW_VERBS,
    Column,
    ForeignKey,
    Form,
    Table,
    Trigger,
    action,
)
from opscli.db.session import Session, SqlError

_HERE = "table_schema = :schema AND table_name = :name"
_REFERS = f"""EXISTS (SELECT 1 FROM information_schema.key_column_usage
    WHERE {_HERE} AND referenced_table_name IS NOT NULL)"""
_TRANSACTIONS = "(SELECT transactions FROM information_schema.engines e WHERE e.engine = t.engine)"
# By view of the catalog: its condition, its rows' order, and what is read.
_PARTS = {
    "tables": (_HERE, "0", ("table_schema", "table_name", "table_type", _TRANSACTIONS, _REFERS)),
    "columns": (
        _HERE,
        "ordinal_position",
        (
            *("column_name", "data_type", "column_type", "character_set_name", "extra"),
            *("numeric_precision", "numeric_scale", "datetime_precision"),
        ),
    ),
    "statistics": (_HERE, "seq_in_index", ("index_name", "column_name", "non_unique", "nullable")),
    "triggers": (
        "event_object_schema = :schema AND event_object_table = :name",
        "0",
        ("trigger_name", "event_manipulation", "action_timing"),
    ),
}
_TEXT = "CAST({} AS CHAR)"
# One round trip. As JSON, since the views' columns differ in number and collation.
_TABLE = " UNION ALL ".join(
    f"SELECT '{view}', {place}, JSON_ARRAY({', '.join(map(_TEXT.format, reads))}) "
    f"FROM information_schema.{view} t WHERE {condition}"
    for view, (condition, place, reads) in _PARTS.items()
)
_CHILDREN = """SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name
  FROM information_schema.key_column_usage
  WHERE referenced_table_schema = :schema AND referenced_table_name = :name
  ORDER BY 1, 2, 3, ordinal_position"""
_VIEWS = """SELECT table_name FROM information_schema.views
  WHERE INSTR(view_definition, CONCAT('`', :schema, '`.`', :name, '`')) ORDER BY 1"""

_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
_FORMS: dict[str, Form] = {
    **dict.fromkeys((*_INTEGERS, "decimal", "year"), "number"),
    **dict.fromkeys(("date", "datetime", "time", "uuid", "inet4", "inet6"), "text"),
    "float": "float",
    "double": "float",
    "bit": "bits",
    "json": "json",
    "timestamp": "instant",
}
_GRANT = re.compile(r"(GRANT|REVOKE) (.+?) ON (.+?) (?:TO|FROM) ")
# Any of these shows an account a table's columns, and so its foreign keys.
_SHOWS_KEYS = frozenset(("ALL", "SELECT", "INSERT", "UPDATE", "REFERENCES"))
# MariaDB's manual asks for TRIGGER, but this release lists them for an account that can write.
_LISTS_TRIGGERS_TO_WRITERS = (10, 11, 19)


class MysqlCatalog:
    def __init__(self, session: Session) -> None:
        self._session = session

    def table(self, schema: str | None, name: str) -> Table | None:
        named = {"schema": schema or self._session.schema or "", "name": name}
        found: dict[str, list[Any]] = {view: [] for view in _PARTS}
        for view, _, row in sorted(self._session.fetch(_TABLE, named), key=lambda it: int(it[1])):
            found[view].append(json.loads(row))
        if not found["tables"]:
            return None
        schema_name, name, kind, transactions, refers = found["tables"][0]
        label = name if schema_name == self._session.schema else f"{schema_name}.{name}"
        indexes = sorted(found["statistics"], key=lambda it: (it[0] != "PRIMARY", it[0].lower()))
        parts = [list(rows) for _, rows in groupby(indexes, key=lambda row: row[0])]
        unique = {column for _, column, repeats, _ in indexes if not int(repeats)}
        held = self._held(f"{schema_name}.{name}")
        on_schema = self._held(f"{schema_name}.*")
        is_view = kind.endswith("VIEW")
        granted = not is_view and bool(on_schema & {"ALL", "SELECT"})
        writes = held.intersection(ROW_VERBS)
        mariadb = self._session.engine == "mariadb"
        lists = mariadb and self._session.version >= _LISTS_TRIGGERS_TO_WRITERS and writes
        return Table(
            schema_name,
            name,
            label,
            columns=[_column(*row) for row in found["columns"]],
            keys=[
                [column for _, column, _, _ in rows]
                for rows in parts
                if all(
                    column and not int(repeats) and not null for _, column, repeats, null in rows
                )
            ],
            triggers=[
                Trigger(trigger, frozenset(event.split(",")), before=timing == "BEFORE")
                for trigger, event, timing in sorted(found["triggers"])
            ],
            is_view=is_view,
            transactional=transactions != "NO",
            triggers_known=bool(held & {"ALL", "TRIGGER"} or lists),
            keys_known=self._sees_all_keys,
            near_keys_known=bool(_SHOWS_KEYS & on_schema),
            # Where no grant to write is recognised, the rights come from somewhere unknown.
            denied=frozenset(ROW_VERBS) - writes if writes and "ALL" not in held else frozenset(),
            may_hold_orphans=bool(int(refers)),
            readable=granted or self._is_readable(schema_name, name),
            indexed=frozenset(column for _, column, _, _ in indexes),
            unique=frozenset(unique),
        )

    def _is_readable(self, schema: str, name: str) -> bool:
        try:
            self._session.fetch(f"SELECT * FROM {self._session.quote(schema, name)} LIMIT 0")
        except SqlError:
            return False
        return True

    @cached_property
    def _grants(self) -> list[tuple[str, set[str], str]]:
        """Those of the account and its roles: GRANT or REVOKE, the privileges, and a glob."""
        lines = filter(None, (_GRANT.match(line) for (line,) in self._session.fetch("SHOW GRANTS")))
        return [
            (
                line[1],
                {re.sub(r" (PRIVILEGES|\(.*)", "", each) for each in line[2].split(", ")},
                re.sub(r'[`"\\]', "", line[3]).replace("%", "*"),
            )
            for line in lines
        ]

    def _held(self, table: str) -> set[str]:
        held: set[str] = set()
        # A REVOKE takes one schema out of a global grant, and is listed after it.
        for verb, privileges, scope in self._grants:
            if fnmatchcase(table, scope):
                held = held | privileges if verb == "GRANT" else held - privileges
        return held

    @property
    def _sees_all_keys(self) -> bool:
        """A foreign key may come from any schema."""
        revoked = [privileges for verb, privileges, _ in self._grants if verb == "REVOKE"]
        everywhere = {it for _, held, scope in self._grants if scope == "*.*" for it in held}
        return bool(_SHOWS_KEYS & everywhere.difference(*revoked))

    def children(self, table: Table) -> list[ForeignKey]:
        keys = []
        rows = self._session.fetch(_CHILDREN, _named(table))
        for (schema, name, constraint), group in groupby(rows, key=lambda row: row[:3]):
            columns, referred = zip(*(row[3:] for row in group), strict=True)
            rules = self._rules(schema, name, constraint)
            keys.append(ForeignKey(schema, name, columns, referred, *rules))
        return keys

    def _rules(self, schema: str, name: str, constraint: str) -> tuple[str, str]:
        # MariaDB shows referential_constraints only to an account that can do more than read.
        dialect = self._session.dialect
        definition = self._session.fetch(f"SHOW CREATE TABLE {self._session.quote(schema, name)}")
        tokens = tokenize(definition[0][1], dialect)
        start = next(
            at
            for at, token in enumerate(tokens)
            if token.key == "FOREIGN" and name_of(tokens[at - 1], dialect) == constraint
        )
        clause = " ".join(token.key for token in tokens[start:]).partition(" CONSTRAINT ")[0]
        rules = dict(re.findall(r"ON (DELETE|UPDATE) ((?:SET )?\w+)", clause))
        return action(rules.get("DELETE", "")), action(rules.get("UPDATE", ""))

    def views_on(self, table: Table) -> list[str]:
        return [name for (name,) in self._session.fetch(_VIEWS, _named(table))]


def _named(table: Table) -> dict[str, str]:
    return {"schema": table.schema, "name": table.name}


def _column(
    name: str, base: str, type_: str, charset: str | None, extra: str, *digits: Any
) -> Column:
    precision, scale, fraction = digits
    extra = extra.upper()
    form = _FORMS.get(base, "characters" if charset else "bytes")
    stored = "{}"
    if base in _INTEGERS:
        sign = "UNSIGNED" if "unsigned" in type_ else "SIGNED"
        stored = f"CAST(CAST({{}} AS DECIMAL(65, 0)) AS {sign})"
    elif base == "decimal" or (form == "float" and int(scale or 0)):
        stored = f"CAST({{}} AS DECIMAL({min(int(precision), 65)}, {scale}))"
    elif base in ("datetime", "timestamp", "time"):
        stored = f"CAST({{}} AS {'TIME' if base == 'time' else 'DATETIME'}({fraction}))"
    elif base in ("date", "json", "float", "double"):
        stored = f"CAST({{}} AS {base.upper()})"
    elif base == "enum":
        members = type_.removeprefix("enum(")
        stored = f"COALESCE(ELT(FIELD(CONCAT({{}}), {members}, {members}, ELT({{}}, {members})"
    elif base == "bit":
        stored = f"UNHEX(LPAD(HEX({{}} + 0), {(int(precision) + 7) // 8 * 2}, '0'))"
    elif base in ("set", "year", "uuid", "inet4", "inet6"):
        stored = ""
    elif form == "characters":
        converted = f"CONVERT({{}} USING {charset})"
        stored = f"RTRIM({converted})" if base == "char" else converted
    elif form == "bytes":
        stored = f"CAST({{}} AS {type_ if base == 'binary' else 'BINARY'})"
    long = form in ("characters", "bytes", "json")
    return Column(
        name,
        type_,
        form,
        stored=stored,
        start="LEFT({}, {n})" if long else "{}",
        charset=charset or "",
        generated=bool(re.search(r"(VIRTUAL|STORED) GENERATED|ROW (START|END)", extra)),
        auto_updated="ON UPDATE" in extra,
        auto_increment="AUTO_INCREMENT" in extra,
        invisible="INVISIBLE" in extra,
    )
