"""Privileges on PostgreSQL."""

from opscli.db.grants.readable import Readable
from opscli.db.session import Session
from opscli.wording import listed

PASSWORD_STEP = "ALTER ROLE {account} PASSWORD '…'"

_TABLES_A_GRANT = 50
# Every role that the account can become counts, whether or not it inherits from it.
_BEYOND_READING = """
    WITH mine AS (SELECT * FROM pg_roles WHERE pg_has_role(oid, 'MEMBER')),
    own AS (SELECT * FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'),
    relations AS (SELECT c.* FROM pg_class c JOIN own ON own.oid = relnamespace)
    SELECT attribute || ' as', rolname::text FROM mine, LATERAL (VALUES
        ('SUPERUSER', rolsuper), ('CREATEROLE', rolcreaterole), ('CREATEDB', rolcreatedb),
        ('REPLICATION', rolreplication), ('BYPASSRLS', rolbypassrls)
    ) attributes(attribute, held) WHERE held
    UNION SELECT 'Member of', rolname::text FROM mine WHERE rolname ~ '^pg_'
        AND rolname !~ '^pg_(monitor|read_all_|stat_scan_tables|database_owner)'
    UNION SELECT 'CREATE on database', current_database()::text FROM mine
        WHERE has_database_privilege(oid, current_database(), 'CREATE')
    UNION SELECT 'CREATE on schema', nspname::text FROM mine, own
        WHERE has_schema_privilege(mine.oid, own.oid, 'CREATE')
    UNION SELECT 'ALTER and DROP, as the owner of', r.oid::regclass::text FROM relations r
        WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND relowner IN (SELECT oid FROM mine)
    UNION SELECT privilege || ' on', r.oid::regclass::text FROM mine, relations r,
        unnest('{INSERT,UPDATE,REFERENCES,DELETE,TRUNCATE,TRIGGER}'::text[]) privilege
        WHERE relkind IN ('r', 'p', 'v', 'f') AND CASE
            WHEN privilege IN ('INSERT', 'UPDATE', 'REFERENCES')
            THEN has_any_column_privilege(mine.oid, r.oid, privilege)
            ELSE has_table_privilege(mine.oid, r.oid, privilege) END
    UNION SELECT 'Advancing the sequence', r.oid::regclass::text FROM mine, relations r WHERE CASE
        WHEN relkind = 'S' THEN has_sequence_privilege(mine.oid, r.oid, 'USAGE, UPDATE') END
    UNION SELECT 'EXECUTE, with its owner''s rights, on', p.oid::regproc::text
        FROM mine, pg_proc p JOIN own ON own.oid = pronamespace
        WHERE prosecdef AND prorettype <> 'trigger'::regtype
            AND has_function_privilege(mine.oid, p.oid, 'EXECUTE')
    ORDER BY 1, 2"""
_SUPERUSERS = "SELECT rolname FROM pg_roles WHERE rolsuper AND pg_has_role(oid, 'MEMBER')"
_OWNERS = """
    SELECT DISTINCT nspname, pg_get_userbyid(relowner)
    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v')"""


def beyond_reading(session: Session) -> list[str]:
    if session.fetch(_SUPERUSERS):
        return ["SUPERUSER: everything, the server's files and programs included"]
    objects: dict[str, list[str]] = {}
    for privilege, name in session.fetch(_BEYOND_READING):
        objects.setdefault(privilege, []).append(name)
    return [f"{privilege} {listed(names, 6)}" for privilege, names in objects.items()]


def spelled(session: Session, name: str) -> str:
    return session.quote(name)


def statements(session: Session, name: str, readable: Readable, hides: bool) -> list[str]:
    account = spelled(session, name)
    database = session.fetch("SELECT current_database()")[0][0]
    schemas = sorted({table.schema for table in [*readable.whole, *readable.partly]})
    grants = [
        "pg_read_all_stats",
        f"CONNECT ON DATABASE {session.quote(database)}",
        *(f"USAGE ON SCHEMA {session.quote(schema)}" for schema in schemas),
    ]
    future = []
    if hides:
        # Nothing is granted and then revoked, so running only some of these exposes nothing.
        grants += readable.column_privileges(session)
        names = [session.quote(table.schema, table.name) for table in readable.whole]
        grants += [
            f"SELECT ON {', '.join(names[start : start + _TABLES_A_GRANT])}"
            for start in range(0, len(names), _TABLES_A_GRANT)
        ]
    else:
        grants += [f"SELECT ON ALL TABLES IN SCHEMA {session.quote(each)}" for each in schemas]
        future = [
            f"ALTER DEFAULT PRIVILEGES FOR ROLE {session.quote(owner)} "
            f"IN SCHEMA {session.quote(schema)} GRANT SELECT ON TABLES TO {account}"
            for schema, owner in sorted(session.fetch(_OWNERS))
            if schema in schemas
        ]
    granted = [f"GRANT {grant} TO {account}" for grant in grants]
    return [f"CREATE ROLE {account} LOGIN", *granted, *future]
