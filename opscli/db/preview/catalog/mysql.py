"""The catalog of MySQL and MariaDB, which shows an account only what it has privileges on."""

import re
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import groupby
from typing import Any

from opscli.db.lexer import name_of, tokenize
from opscli.db.preview.catalog.table import (
    SAMPLE_CHARACTERS,
    Column,
    ForeignKey,
    Form,
    Table,
    Trigger,
    action,
)
from opscli.db.session import Session, SqlError

_HERE = "table_schema = :schema AND table_name = :name"
_TABLE = f"""SELECT table_schema, table_name, table_type,
    (SELECT transactions FROM information_schema.engines e WHERE e.engine = t.engine)
  FROM information_schema.tables t WHERE {_HERE}"""
_COLUMNS = f"""SELECT column_name, data_type, column_type, character_set_name, extra,
    numeric_precision, numeric_scale, datetime_precision
  FROM information_schema.columns WHERE {_HERE} ORDER BY ordinal_position"""
_INDEXES = f"""SELECT index_name, column_name, non_unique, nullable
  FROM information_schema.statistics WHERE {_HERE}
  ORDER BY index_name <> 'PRIMARY', index_name, seq_in_index"""
_TRIGGERS = """SELECT trigger_name, event_manipulation, action_timing
  FROM information_schema.triggers
  WHERE event_object_schema = :schema AND event_object_table = :name ORDER BY 1"""
_CHILDREN = """SELECT table_schema, table_name, constraint_name, column_name, referenced_column_name
  FROM information_schema.key_column_usage
  WHERE referenced_table_schema = :schema AND referenced_table_name = :name
  ORDER BY 1, 2, 3, ordinal_position"""
_VIEWS = """SELECT table_name FROM information_schema.views
  WHERE INSTR(view_definition, CONCAT('`', :schema, '`.`', :name, '`')) ORDER BY 1"""

_INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")
_FORMS: dict[str, Form] = {
    **dict.fromkeys((*_INTEGERS, "decimal", "year"), "number"),
    **dict.fromkeys(("date", "datetime", "time", "json", "uuid", "inet4", "inet6"), "text"),
    "float": "float",
    "double": "float",
    "bit": "bits",
    "timestamp": "instant",
}
_TRIGGER_GRANT = re.compile(r"GRANT (?:.*, )?(?:ALL PRIVILEGES|TRIGGER)(?:, .*?)? ON (.+?) TO ")


class MysqlCatalog:
    def __init__(self, session: Session) -> None:
        self._session = session

    def table(self, schema: str | None, name: str) -> Table | None:
        fetch = self._session.fetch
        named = {"schema": schema or self._session.schema or "", "name": name}
        if not (found := fetch(_TABLE, named)):
            return None
        schema_name, name, kind, transactions = found[0]
        label = name if schema_name == self._session.schema else f"{schema_name}.{name}"
        indexes = fetch(_INDEXES, named)
        parts = [list(rows) for _, rows in groupby(indexes, key=lambda row: row[0])]
        readable = True
        try:
            fetch(f"SELECT * FROM {self._session.quote(schema_name, name)} LIMIT 0")
        except SqlError:
            readable = False
        return Table(
            schema_name,
            name,
            label,
            columns=[_column(*row) for row in fetch(_COLUMNS, named)],
            keys=[
                [column for _, column, _, _ in rows]
                for rows in parts
                if all(
                    column and not int(repeats) and not null for _, column, repeats, null in rows
                )
            ],
            triggers=[
                Trigger(trigger, frozenset(event.split(",")), before=timing == "BEFORE")
                for trigger, event, timing in fetch(_TRIGGERS, named)
            ],
            is_view=kind.endswith("VIEW"),
            transactional=transactions != "NO",
            triggers_known=any(
                fnmatchcase(f"{schema_name}.{name}", scope) for scope in self._trigger_scopes
            ),
            readable=readable,
            indexed=frozenset(column for _, column, _, _ in indexes),
        )

    @cached_property
    def _trigger_scopes(self) -> list[str]:
        """Where the account or its roles hold TRIGGER, as globs."""
        grants = (_TRIGGER_GRANT.match(line) for (line,) in self._session.fetch("SHOW GRANTS"))
        return [re.sub(r'[`"\\]', "", found[1]).replace("%", "*") for found in grants if found]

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
    elif base == "decimal" or (form == "float" and scale):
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
    long = form in ("characters", "bytes") or base == "json"
    return Column(
        name,
        type_,
        form,
        stored=stored,
        start=f"LEFT({{}}, {SAMPLE_CHARACTERS + 1})" if long else "{}",
        charset=charset or "",
        generated=bool(re.search(r"(VIRTUAL|STORED) GENERATED|ROW (START|END)", extra)),
        auto_updated="ON UPDATE" in extra,
        auto_increment="AUTO_INCREMENT" in extra,
        invisible="INVISIBLE" in extra,
    )
