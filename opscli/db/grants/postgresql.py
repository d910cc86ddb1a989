"""Privileges on PostgreSQL."""

from opscli.db.grants.readable import Readable
from opscli.db.session import Session
from opscli.wording import listed

PASSWORD_STEP = "ALTER ROLE {account} PASSWORD '…'"

_TABLES_A_GRANT = 50
# Every role that the account can become counts, whether or not it inherits from it. Grantee 0 is
# PUBLIC. A function that was installed closed to PUBLIC and to monitoring is for administration.
_BEYOND_READING = """
    WITH mine AS (SELECT * FROM pg_roles WHERE pg_has_role(oid, 'MEMBER')),
    own AS (SELECT * FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)'),
    relations AS (SELECT c.* FROM pg_class c JOIN own ON own.oid = relnamespace),
    grantees AS (SELECT oid FROM mine UNION SELECT 0)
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
        unnest(ARRAY['INSERT', 'UPDATE', 'REFERENCES', 'DELETE', 'TRUNCATE', 'TRIGGER',
            'SELECT WITH GRANT OPTION']) privilege
        WHERE relkind IN ('r', 'p', 'v', 'f') AND CASE
            WHEN privilege IN ('INSERT', 'UPDATE', 'REFERENCES', 'SELECT WITH GRANT OPTION')
            THEN has_any_column_privilege(mine.oid, r.oid, privilege)
            ELSE has_table_privilege(mine.oid, r.oid, privilege) END
    UNION SELECT 'Advancing the sequence', r.oid::regclass::text FROM mine, relations r WHERE CASE
        WHEN relkind = 'S' THEN has_sequence_privilege(mine.oid, r.oid, 'USAGE, UPDATE') END
    UNION SELECT 'EXECUTE, with its owner''s rights, on', p.oid::regproc::text
        FROM mine, pg_proc p JOIN own ON own.oid = pronamespace
        WHERE prosecdef AND prorettype <> 'trigger'::regtype
            AND has_function_privilege(mine.oid, p.oid, 'EXECUTE')
    UNION SELECT 'EXECUTE on', p.oid::regproc::text FROM pg_proc p, aclexplode(proacl) a
        WHERE grantee IN (SELECT oid FROM grantees)
            AND EXISTS (SELECT FROM pg_init_privs i WHERE objoid = p.oid
                AND classoid = 'pg_proc'::regclass AND NOT EXISTS (
                    SELECT FROM aclexplode(initprivs) WHERE grantee IN (0, 'pg_monitor'::regrole,
                        'pg_read_all_stats'::regrole, 'pg_stat_scan_tables'::regrole)))
    UNION SELECT 'ALTER and DROP, as the owner of', pg_describe_object(classid, objid, 0)
        FROM pg_shdepend WHERE deptype = 'o' AND refobjid IN (SELECT oid FROM mine)
            AND dbid IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
            AND classid <> 'pg_default_acl'::regclass AND NOT (classid = 'pg_class'::regclass
                AND objid IN (SELECT oid FROM relations WHERE relkind <> 'S'))
    UNION SELECT 'ALTER and DROP, as an owner, in the database', datname::text
        FROM pg_shdepend JOIN pg_database d ON d.oid = dbid WHERE deptype = 'o'
            AND refobjid IN (SELECT oid FROM mine) AND datname <> current_database()
    UNION SELECT 'ADMIN OPTION on the role', roleid::regrole::text FROM pg_auth_members
        WHERE admin_option AND member IN (SELECT oid FROM mine)
    UNION SELECT 'CREATE on tablespace', spcname::text FROM mine, pg_tablespace t
        WHERE has_tablespace_privilege(mine.oid, t.oid, 'CREATE')
    UNION SELECT 'USAGE on the foreign server', srvname::text FROM mine, pg_foreign_server s
        WHERE has_server_privilege(mine.oid, s.oid, 'USAGE')
    UNION SELECT 'USAGE on the foreign-data wrapper', fdwname::text
        FROM mine, pg_foreign_data_wrapper w
        WHERE has_foreign_data_wrapper_privilege(mine.oid, w.oid, 'USAGE')
    UNION SELECT 'UPDATE on the large object', l.oid::text
        FROM pg_largeobject_metadata l, aclexplode(lomacl)
        WHERE privilege_type = 'UPDATE' AND grantee IN (SELECT oid FROM grantees)
    UNION SELECT privilege_type || ' on future tables of', defaclrole::regrole::text
        FROM pg_default_acl, aclexplode(defaclacl) WHERE defaclobjtype = 'r'
            AND privilege_type <> 'SELECT' AND grantee IN (SELECT oid FROM grantees)
            AND grantee <> defaclrole"""
# By the release that brought the privilege.
_LATER_PRIVILEGES = {
    15: """
    UNION SELECT privilege_type || ' on the parameter', parname
        FROM pg_parameter_acl, aclexplode(paracl) WHERE grantee IN (SELECT oid FROM grantees)""",
    17: """
    UNION SELECT 'MAINTAIN on', r.oid::regclass::text FROM mine, relations r
        WHERE relkind IN ('r', 'p', 'm') AND has_table_privilege(mine.oid, r.oid, 'MAINTAIN')""",
}
_SUPERUSERS = "SELECT rolname FROM pg_roles WHERE rolsuper AND pg_has_role(oid, 'MEMBER')"
_OWNERS = """
    SELECT DISTINCT nspname, pg_get_userbyid(relowner)
    FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p', 'v')"""


def beyond_reading(session: Session) -> list[str]:
    if session.fetch(_SUPERUSERS):
        return ["SUPERUSER: everything, the server's files and programs included"]
    objects: dict[str, list[str]] = {}
    later = "".join(sql for since, sql in _LATER_PRIVILEGES.items() if session.version[0] >= since)
    for privilege, name in session.fetch(f"{_BEYOND_READING}{later} ORDER BY 1, 2"):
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
