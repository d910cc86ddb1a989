import shlex

import pytest

ACTIONS = """
[actions.find]
description = "Find"
effect = "read"
db = "main"
sql = "SELECT id FROM t WHERE name = :name AND id >= :least"
params = { name = { type = "string" }, least = { type = "int", default = -1 } }

[actions.rename]
description = "Rename"
effect = "write"
db = "main"
sql = "UPDATE t SET name = :name WHERE id = :id"
params = { name = { type = "string" }, id = { type = "int" } }

[actions.liar]
description = "Claims to read"
effect = "read"
db = "main"
sql = "DELETE FROM t"

[actions.careful]
description = "Claims to write"
effect = "write"
db = "main"
sql = "SELECT 1"

[actions.drop]
description = "DDL"
effect = "write"
db = "main"
sql = "DROP TABLE t"
"""
RUN = ("actions", "run", "--env", "dev")
only_sqlite = pytest.mark.parametrize("engine", ["sqlite"])


@pytest.fixture
def shop(project, database):
    database.run("CREATE TABLE t (id INT PRIMARY KEY, name TEXT); INSERT INTO t VALUES (1, 'a')")
    project.configure(database.inventory() + ACTIONS)
    return project


def test_parameters_stay_data_in_reads_and_writes(shop, database):
    name = "x\\' OR 1=1; DROP TABLE t; -- :id 50%s"
    assert shop.call(*RUN, "find", "name=a").data["rows"] == [[1]]
    assert shop.call(*RUN, "find", f"name={name}").data["rows"] == []

    assert shop.call(*RUN, "rename", "id=1", f"name={name}").code == 3
    preview = shop.call(*RUN, "rename", "id=1", f"name={name}", "--dry-run").data
    assert (preview["affected"], database.value("SELECT name FROM t")) == (1, "a")
    assert shop.call(*shlex.split(preview["command"])[1:]).data["affected"] == 1
    assert database.value("SELECT name FROM t") == name


def test_a_read_must_pass_the_read_guard_even_under_write(shop, database):
    for intent in ((), ("--write",)):
        reply = shop.call(*intent, *RUN, "liar")
        assert (reply.code, reply.error["code"]) == (3, "not_a_read")
    assert database.value("SELECT count(*) FROM t") == 1


@only_sqlite
def test_a_declared_write_needs_write_whatever_its_sql(shop):
    assert shop.call(*RUN, "careful").error["code"] == "write_required"
    assert shop.call("--write", *RUN, "careful").data["rows"] == [[1]]


@only_sqlite
def test_an_action_runs_where_free_sql_is_denied(shop, database):
    policy = '[read]\nallow = ["actions.*"]\n[write]\nallow = ["actions.run:rename"]'
    shop.configure(database.inventory() + ACTIONS, policy)
    assert shop.call("db", "query", "SELECT 1").code == 3
    assert shop.call("--write", *RUN, "rename", "id=1", "name=b").code == 0
    assert shop.call(*RUN, "find", "name=b").data["rows"] == [[1]]
    assert shop.call("--write", *RUN, "careful").error["code"] == "policy_denied"


@only_sqlite
def test_ddl_answers_to_the_stricter_of_its_own_rule_and_db_admin(shop, database):
    def drop(rules):
        shop.configure(database.inventory() + ACTIONS, f'[read]\nallow = ["*"]\n[write]\n{rules}')
        return shop.call("--write", *RUN, "drop")

    for rules in (
        'ask = ["db.admin"]\ndeny = ["actions.run:drop"]',
        'ask = ["*"]\ndeny = ["db.admin:main"]',
        'allow = ["actions.run"]\nask = ["db.admin"]',
    ):
        assert drop(rules).error["code"] == "policy_denied", rules
    assert "approval" in drop('allow = ["actions.run"]\napprove = ["db.admin"]').error
    assert database.value("SELECT count(*) FROM t") == 1
    assert drop('ask = ["*"]').code == 0
