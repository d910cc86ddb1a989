"""A trusted project on SQLite, for tests of what every command shares."""

import sqlite3
from contextlib import closing

import pytest

INVENTORY = """\
project = "shop"
default_env = "dev"

[env.dev.databases.main]
url = "sqlite:///dev.db"

[env.prod]
policy = "production"

[env.prod.databases.main]
url = "sqlite:///prod.db"
"""
READ_ALL = '[read]\nallow = ["*"]\n'
FIX = "UPDATE orders SET total = total + 1 WHERE id = 1"


def execute(project, env, sql):
    with closing(sqlite3.connect(project.root / f"{env}.db")) as connection, connection:
        return connection.execute(sql).fetchall()


def fixes(project, env="dev"):
    """How many times FIX has run there."""
    return execute(project, env, "SELECT total FROM orders WHERE id = 1")[0][0]


@pytest.fixture
def shop(project):
    for env in ("dev", "prod"):
        execute(project, env, "CREATE TABLE orders (id INTEGER PRIMARY KEY, total INT, note TEXT)")
        execute(project, env, "INSERT INTO orders VALUES (1, 0, 'a'), (2, 0, 'b'), (3, 0, NULL)")
    project.configure(INVENTORY)
    return project
