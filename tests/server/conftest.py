"""One team server for a module, in front of PostgreSQL."""

import pytest

from tests.support.server import team_server_in
from tests.support.waiting import eventually

POLICY = """
members = ["backend"]
[ceilings]
connections = 64
[read]
default = "allow"
functions = ["pg_sleep"]
[write]
allow = ["db.query"]
[profiles.reader.write]
default = "deny"
[profiles.asked.write]
default = "ask"
[profiles.junior.write]
default = "approve"
"""
# `marks` has no key, so that a repeat would show. An insert waits while its number is held.
SCHEMA = """
CREATE TABLE marks (n INT);
CREATE TABLE held (n INT);
CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    WHILE EXISTS (SELECT FROM held WHERE n = NEW.n) LOOP PERFORM pg_sleep(0.05); END LOOP;
    RETURN NEW;
END $$;
CREATE TRIGGER hold BEFORE INSERT ON marks FOR EACH ROW EXECUTE FUNCTION hold();
"""


class Shop:
    def __init__(self, server, database):
        self.server, self.database = server, database
        database.run(SCHEMA)

    def configure(self, more=""):
        self.server.project.configure(self.database.inventory() + more, POLICY)

    def token(self, name, *options):
        return self.server.token(name, "--group", "backend", *options)

    def member(self, name, *options, url=None):
        return self.server.laptop(self.token(name, *options), url)

    def insert(self, number):
        sql = f"INSERT INTO marks VALUES ({number})"
        return "--write", "db", "query", "--env", "dev", "--timeout", "100s", sql

    def marks(self, number):
        return self.database.value(f"SELECT count(*) FROM marks WHERE n = {number}")

    def start_held_write(self, laptop, number):
        self.database.run(f"INSERT INTO held VALUES ({number})")
        process = laptop.start(*self.insert(number))
        eventually(lambda: self.database.is_running(f"marks VALUES ({number})"), 60)
        return process

    def release(self):
        self.database.run("DELETE FROM held")

    def slow_read(self, marker):
        return (
            f"SELECT count(*) AS {marker} FROM generate_series(1, 1000) a WHERE pg_sleep(1) IS NULL"
        )

    def start_slow_read(self, laptop, marker):
        process = laptop.start("db", "query", "--timeout", "110s", self.slow_read(marker))
        eventually(lambda: self.database.is_running(marker), 60)
        return process

    def await_stopped(self, marker):
        eventually(lambda: not self.database.is_running(marker), 60)


@pytest.fixture(scope="module")
def shop(tmp_path_factory, database_servers):
    database = database_servers.create("postgresql")
    with team_server_in(tmp_path_factory.mktemp("team")) as server:
        shop = Shop(server, database)
        shop.configure()
        server.start()
        yield shop
        assert "Traceback" not in server.stderr
    database.drop()


@pytest.fixture
def own_shop(team_server, database_servers):
    """One that the test starts, and may break."""
    shop = Shop(team_server, database_servers.create("postgresql"))
    shop.configure()
    yield shop
    shop.release()
    team_server.stop()
    shop.database.drop()
