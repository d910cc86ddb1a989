"""Adds databases to an inventory's text, keeping its comments and layout."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import tomlkit

from opscli.caller import as_text
from opscli.config.databases import parse_url
from opscli.config.foreign import Found, databases_in
from opscli.config.location import Location
from opscli.config.parsing import FILE_BYTES, parse_inventory, parse_toml
from opscli.errors import Invalid, Refused, unknown_name
from opscli.safety.access import ReadAccess
from opscli.safety.project import read_settings
from opscli.wording import listed


@dataclass(frozen=True)
class Import:
    text: str
    project: str
    secrets: dict[str, str] = field(repr=False)
    databases: list[dict[str, Any]]


def existing_text(location: Location) -> str:
    name = location.config.name
    return as_text(read_settings(location).files[name], name, FILE_BYTES)


def environment_holding(location: Location, found: Sequence[Found]) -> str | None:
    """Where an earlier import put these, so that a second one adds nothing twice."""
    urls = {each.url for each in found}
    for env in read_settings(location).inventory.env.values() if location.config.exists() else ():
        if urls & {database.url for database in env.databases.values()}:
            return env.name
    return None


def read_databases(access: ReadAccess, source: str, server: str | None) -> list[Found]:
    caller = access.caller
    with caller.open(source) as file:
        text = as_text(file.read(10 * FILE_BYTES + 1), source, 10 * FILE_BYTES)
    found = databases_in(text, source, caller.environ)
    if not found:
        raise Invalid(
            "import_failed",
            f"{source} describes no MySQL, MariaDB, PostgreSQL or SQLite database with a user.",
            "Give its URL instead: opscli --write init --url ENGINE://USER@HOST/DATABASE",
        )
    if server is not None:
        chosen = [each for each in found if server in (each.name, each.origin.split()[-1])]
        if not chosen:
            raise unknown_name("database server", server, [each.name for each in found], source)
        found = chosen
    usable: dict[tuple[str, str], Found] = {}
    faults = []
    for each in found:
        try:
            each = checked(access, each.expanded(caller.environ))
            usable.setdefault((each.url, each.password), each)
        except Invalid as fault:
            faults.append(fault)
    if not usable:
        raise faults[0]
    for skipped in faults:
        access.warn(f"Not imported: {skipped.message} {skipped.hint}")
    return list(usable.values())


def checked(access: ReadAccess, found: Found) -> Found:
    if not found.engine:
        message = f"{found.origin} does not say which engine it is for."
        hint = "Add DB_CONNECTION=mysql or DB_CONNECTION=postgresql beside it."
        raise Invalid("import_failed", message, hint)
    try:
        parse_url(found.url)
    except ValueError as error:
        raise Invalid(
            "import_failed", f"In {found.origin}, the {error}.", "Mend it there."
        ) from error
    if found.left_out:
        access.warn(
            f"Left out of {found.origin}, as opscli has no such setting: {listed(found.left_out)}."
        )
    return found


def appended(text: str, tables: str) -> str:
    ending = "\r\n" if "\r\n" in text else "\n"
    whole = text if text.endswith("\n") else text + ending
    return whole + f"\n{tables}".replace("\n", ending) if tables else whole


def add_databases(
    text: str,
    location: Location,
    found: Sequence[Found],
    env: str,
    policy: str,
    db: str | None,
    via: str | None,
) -> Import:
    """A new environment gets `policy`. The result is checked like any inventory."""
    if db and len(found) > 1:
        names = ", ".join(each.name for each in found)
        raise Invalid("usage", "--db names one database.", f"Add --server with one of: {names}.")
    file = location.config.name
    before = parse_toml(text.encode(), file).get("env", {})
    present = before.get(env, {}).get("databases", {})
    entries, secrets, report = {}, {}, []
    for each in found:
        alone = len(found) == 1 and present.get("main", {}).get("url") in (None, each.url)
        known = next(
            (name for name, table in present.items() if table.get("url") == each.url), None
        )
        name = db or known or ("main" if alone else re.sub(r"[^\w.-]+", "-", each.name).strip(".-"))
        entry: dict[str, Any] = {"url": each.url}
        if each.password_variable:
            entry["password"] = f"env:{each.password_variable}"
        elif each.password:
            entry["password"] = f"keyring:{env}-{name}"
            secrets[f"{env}-{name}"] = each.password
        entry |= {"via": via} if via else {}
        if each.tls_table and not (each.socket or each.host.startswith("/")):
            entry["tls"] = tomlkit.inline_table()
            entry["tls"].update(each.tls_table)
        if name in entries or (name in present and present[name].get("url") != each.url):
            raise Refused(
                "already_exists",
                f"{env} already has another database called {name}, and init never overwrites.",
                "Choose other names with --env or --db.",
            )
        if name not in present:
            entries[name] = entry
        report.append(
            {"env": env, "name": name, "url": each.url, "password": entry.get("password")}
        )

    table = ({} if env in before else {"policy": policy}) | {"databases": entries}
    text = appended(text, tomlkit.dumps({"env": {env: table}}) if entries else "")
    return Import(text, parse_inventory({file: text.encode()}).project, secrets, report)
