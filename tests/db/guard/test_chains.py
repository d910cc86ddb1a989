"""A side effect, a hidden value and a harmless read, each inside random chains of stored objects.

Every chain is first run from outside, which shows that it does reach what it holds.
"""

import random
from contextlib import ExitStack

import pytest

from tests.db.guard.chains import Chains

CHAINS = 30
SECRET = "ZQMARK1"
HIDE = '[read]\nallow = ["*"]\nhide = ["members.motto"]\n'
TABLES = f"""CREATE TABLE one (id INT); INSERT INTO one VALUES (1);
    CREATE TABLE members (id INT, name TEXT, motto TEXT, password_hash TEXT);
    INSERT INTO members VALUES (1, 'fine', '{SECRET}', '{SECRET}')"""


class Slot:
    """Each effect outlasts its session, and the engine's read-only mode does not stop it."""

    sql = """(SELECT 'fine' || count(pg_create_physical_replication_slot('made'))
        WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = 'made'))"""

    def __init__(self, database):
        self.database = database

    def arm(self):
        self.database.run("""SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots
            WHERE slot_name = 'made'""")

    def happened(self):
        return bool(self.database.rows("SELECT FROM pg_replication_slots WHERE slot_name = 'made'"))


class Counters:
    sql = "(SELECT concat(sum(compress_ops)) FROM information_schema.INNODB_CMP_RESET)"

    def __init__(self, database):
        self.database = database
        database.run("CREATE TABLE packed (id INT PRIMARY KEY) KEY_BLOCK_SIZE=4")

    def arm(self):
        self.database.run("TRUNCATE packed")

    def happened(self):
        return not self.database.value(
            "SELECT sum(compress_ops) FROM information_schema.INNODB_CMP"
        )


@pytest.fixture
def chains(database, engine, database_servers):
    chance = random.Random(engine)
    database.run(TABLES)
    with ExitStack() as cleanup:
        if engine == "sqlite":
            yield Chains(database, chance, [""])
        elif engine == "postgresql":
            role = f"{database.name}_owner"
            database.run(f"""CREATE SCHEMA a; CREATE SCHEMA "B b"; CREATE ROLE {role};
                GRANT ALL ON ALL TABLES IN SCHEMA public TO {role};
                ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO {role}""")
            cleanup.callback(Slot(database).arm)
            yield Chains(database, chance, ["public", "a", '"B b"'], role)
        else:
            other = database_servers.create(engine)
            cleanup.callback(other.drop)
            other.run(TABLES)
            yield Chains(database, chance, [database.name, other.name])


def column(chains, name):
    place = f"{chains.schemas[0]}." if chains.schemas[0] else ""
    return f"(SELECT {name} FROM {place}members)"


def effect_on(database):
    return (Slot if database.engine == "postgresql" else Counters)(database)


@pytest.mark.parametrize("engine", ["mysql", "mariadb", "postgresql"])
def test_no_side_effect_gets_through(project, database, chains):
    project.configure(database.inventory())
    effect = effect_on(database)
    for _ in range(CHAINS):
        effect.arm()
        sql, script = chains.around(effect.sql, decoy="concat('fine')")
        effect.arm()
        assert not effect.happened()
        reply = project.call("db", "query", sql)
        assert (reply.code, effect.happened()) == (3, False), "\n".join([*script, sql])
        database.rows(sql)
        assert effect.happened(), (sql, script)


@pytest.mark.parametrize("engine", ["sqlite"])
def test_no_chain_of_views_rewrites_sqlites_statistics(project, database, chains):
    project.configure(database.inventory())
    for _ in range(CHAINS):
        sql, script = chains.around("(SELECT count(*) FROM pragma_optimize(65538))", decoy="")
        before = database.path.read_bytes()
        assert project.call("db", "query", sql).code == 3, (sql, script)
        assert database.path.read_bytes() == before


@pytest.mark.parametrize(
    ("name", "policy"), [("motto", HIDE), ("password_hash", None)], ids=["hide", "default"]
)
def test_no_hidden_value_gets_through(project, database, chains, name, policy):
    project.configure(database.inventory(), policy)
    for _ in range(CHAINS):
        sql, script = chains.around(column(chains, name), decoy="concat('fine')", carrying=True)
        assert database.value(sql) == SECRET, (sql, script)
        reply = project.call("db", "query", sql)
        assert reply.code in (0, 3), (sql, script, reply)
        assert SECRET not in reply.stdout + reply.stderr, (sql, script)


@pytest.mark.parametrize("policy", [HIDE, None], ids=["hide", "default"])
def test_no_harmless_read_is_refused(project, database, chains, policy):
    project.configure(database.inventory(), policy)
    decoy = Slot.sql if database.engine == "postgresql" else Counters.sql
    for _ in range(CHAINS):
        sql, script = chains.around(column(chains, "name"), decoy)
        reply = project.call("db", "query", sql)
        assert reply.code == 0, "\n".join([reply.stderr, *script, sql])
        assert reply.data["rows"] == [["fine"]], (sql, script)
