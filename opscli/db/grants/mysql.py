"""Privileges on MySQL and MariaDB."""

import re

from opscli.db.activity.mysql import MONITORED_TABLES, replication_privilege
from opscli.db.grants.readable import Readable
from opscli.db.session import Session
from opscli.errors import Invalid

PASSWORD_STEP = "ALTER USER {account} IDENTIFIED BY '…'"

_READING = {
    *("USAGE", "SELECT", "SHOW VIEW", "SHOW DATABASES", "SHOW_ROUTINE", "SHOW CREATE ROUTINE"),
    *("PROCESS", "REPLICATION CLIENT", "BINLOG MONITOR", "SLAVE MONITOR", "REPLICA MONITOR"),
}
# Only these parts of a line are ever shown: MariaDB's go on with the password's hash.
_NAME = r"(?:`(?:[^`]|``)*`|\"(?:[^\"]|\"\")*\"|'(?:[^']|'')*')"
_PRIVILEGES = re.compile(rf"GRANT ((?:{_NAME}|[^`\"'])+?) ON ((?:{_NAME}|[^`\"'])+?) TO ")
_ROLES = re.compile(rf"GRANT ((?:{_NAME}|[^`\"'])+?) TO ")
_COLUMN_LIST = re.compile(rf" \((?:{_NAME}|[^)])*\)")
# A hash that no password has, so no one can log in until one is set.
_NO_LOGIN = {
    "mariadb": "IDENTIFIED BY PASSWORD '*THISISNOTAVALIDPASSWORDTHATCANBEUSEDHERE'",
    "mysql": "IDENTIFIED BY RANDOM PASSWORD",
}


def beyond_reading(session: Session) -> list[str]:
    found = []
    for (line,) in session.fetch("SHOW GRANTS"):
        if granted := _PRIVILEGES.match(line):
            names = [name.strip() for name in _COLUMN_LIST.sub("", granted[1]).split(",")]
            extra = [name for name in names if name not in _READING]
            extra += ["GRANT OPTION"] if " WITH GRANT OPTION" in line[granted.end() :] else []
            found += [f"{', '.join(extra)} on {granted[2]}"] if extra else []
        elif roles := _ROLES.match(line):
            found += _dormant(session, roles[1])
            if " WITH ADMIN OPTION" in line[roles.end() :]:
                found.append(f"ADMIN OPTION on {roles[1]}")
    return found


def _dormant(session: Session, roles: str) -> list[str]:
    """SHOW GRANTS includes the privileges of active roles, and says nothing of the others'."""
    role = rf"{_NAME}(?:@{_NAME})?|\w+"
    current = session.fetch("SELECT CURRENT_ROLE()")[0][0] or ""
    active = re.findall(role, current) if session.engine == "mysql" else [session.quote(current)]
    return [
        f"SET ROLE {name}, whose privileges are not shown"
        for name in re.findall(role, roles)
        if name not in active
    ]


def spelled(session: Session, name: str) -> str:
    return f"{session.literal(name)}@'%'"


def statements(session: Session, name: str, readable: Readable, hides: bool) -> list[str]:
    if not session.schema:
        raise Invalid(
            "no_schema",
            f"The url of {session.database.name} names no database to grant reading on.",
            "End the url with /DATABASE.",
        )
    # In a grant on a whole database, _ and % are wildcards, unless partial_revokes is on.
    literal = session.engine == "mysql" and session.fetch("SELECT @@partial_revokes")[0][0]
    schema = session.quote(
        session.schema if literal else re.sub(r"([_%\\])", r"\\\1", session.schema)
    )
    grants = [
        f"PROCESS, {replication_privilege(session)} ON *.*",
        *(f"SELECT ON performance_schema.{table}" for table in MONITORED_TABLES[session.engine]),
        f"{'' if hides else 'SELECT, '}SHOW VIEW ON {schema}.*",
    ]
    if hides:
        grants += readable.column_privileges(session)
        grants += [f"SELECT ON {session.quote(t.schema, t.name)}" for t in readable.whole]
    account = spelled(session, name)
    return [
        f"CREATE USER {account} {_NO_LOGIN[session.engine]}",
        *(f"GRANT {grant} TO {account}" for grant in grants),
    ]
