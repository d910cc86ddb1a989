"""`db grants`: what the account can do beyond reading, and the GRANTs for one that cannot."""

import os
import re

from opscli.config.databases import Database
from opscli.db.connect import reader
from opscli.db.grants import mysql, postgresql
from opscli.db.grants.readable import Readable, readable_under
from opscli.db.schema.catalog import tables_of
from opscli.db.session import Session, account_of
from opscli.errors import Invalid
from opscli.safety.access import ReadAccess
from opscli.safety.plan import Plan, Result, reading
from opscli.wording import listed, shortened

_ACCOUNT = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,31}")
_MOST_LISTED = 30


def plan_grants(access: ReadAccess, db: str | None, account: str) -> Plan:
    database = access.env.database(db)
    if not _ACCOUNT.fullmatch(account):
        raise Invalid(
            "bad_account",
            f"{shortened(account, 40)!r} is not a plain account name.",
            "Use up to 32 letters, digits, dots, dashes and underscores.",
        )

    def run(access: ReadAccess) -> Result:
        with reader(access, database) as session:
            if session.engine == "sqlite":
                return _for_file(access, database)
            return _for_server(access, session, account)

    return reading(f"Read the account's privileges on {database.name}", database.name, run)


def _for_server(access: ReadAccess, session: Session, name: str) -> Result:
    engine = postgresql if session.engine == "postgresql" else mysql
    readable = readable_under(session, access.policy, tables_of(session))
    hides = bool(access.policy.read.hide)
    statements = [f"{sql};" for sql in engine.statements(session, name, readable, hides)]
    password = engine.PASSWORD_STEP.format(account=engine.spelled(session, name))
    notes = [f"Run the statements as an administrator, then set a password: {password}"]
    if hides:
        notes.append("Tables and columns that are added later need grants of their own.")
    if readable.withheld:
        views = listed(view.label for view in readable.withheld)
        notes.append(f"No grant on these views, which may show hidden columns: {views}.")
    beyond = engine.beyond_reading(session)
    return _result(account_of(session), beyond, readable, notes, statements)


def _for_file(access: ReadAccess, database: Database) -> Result:
    path = access.project.root / database.address.database
    beyond = [f"Write to the file {path}"] if os.access(path, os.W_OK) else []
    beyond += [f"Replace it in {path.parent}"] if os.access(path.parent, os.W_OK) else []
    note = (
        "SQLite has no accounts or grants. The file's permissions are the only hard boundary, "
        "and whoever can read the file can read its hidden columns."
    )
    return _result("opscli's own account", beyond, Readable(), [note], [])


def _result(
    account: str, beyond: list[str], readable: Readable, notes: list[str], statements: list[str]
) -> Result:
    beyond, exposed = _some(beyond), _some(readable.exposed)
    return Result(
        {
            "account": account,
            "read_only": not beyond,
            "beyond_reading": beyond,
            "hidden_but_granted": exposed,
            "notes": notes,
            "statements": statements,
        },
        listing="statements",
        # As SQL, ready to paste.
        text=[
            *(f"-- Beyond reading: {each}" for each in beyond),
            *([f"-- Hidden, but granted: {', '.join(exposed)}"] if exposed else []),
            *(f"-- {note}" for note in notes),
            *statements,
        ],
        headline=f"{account} can {'do more than' if beyond else 'only'} read",
    )


def _some(items: list[str]) -> list[str]:
    rest = [f"and {len(items) - _MOST_LISTED} more"] if len(items) > _MOST_LISTED else []
    return [shortened(item, 1000) for item in items[:_MOST_LISTED]] + rest
