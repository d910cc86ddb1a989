from types import SimpleNamespace

import pytest

from opscli.db.guard import require_read
from opscli.db.lexer import Dialect
from opscli.errors import Refused
from opscli.safety.policy import Policy
from tests.support.databases import SERVER_ENGINES

ORDERS = "CREATE TABLE orders (id INT);"


def test_the_callers_own_typo_gets_the_servers_error_and_a_hint(project, database):
    database.run(ORDERS)
    project.configure(database.inventory())
    reply = project.call("db", "query", "SELECT * FROM ordres")
    assert (reply.code, reply.error["code"]) == (1, "sql_error")
    assert "Did you mean orders?" in reply.error["hint"]


@pytest.mark.parametrize("engine", SERVER_ENGINES)
@pytest.mark.parametrize("use", ["(SELECT 1 FROM orders, gone)", "gone()"])
def test_stored_code_that_names_nothing_is_refused(project, database, engine, use):
    body = f"BEGIN IF 1 = 2 THEN RETURN {use}; END IF; RETURN 1; END"
    body = f"LANGUAGE plpgsql AS $${body}$$" if engine == "postgresql" else body
    database.run(f"{ORDERS} CREATE FUNCTION f() RETURNS INT {body}")
    project.configure(database.inventory())
    reply = project.call("db", "query", "SELECT f()")
    assert (reply.code, "f(), where gone" in reply.error["message"]) == (3, True)
    project.configure(database.inventory(), '[read]\nallow = ["*"]\nfunctions = ["f"]')
    assert project.call("db", "query", "SELECT f()").data["rows"] == [[1]]


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_view_of_nothing_is_no_read(database):
    database.run("CREATE VIEW v AS SELECT * FROM gone")
    catalog = SimpleNamespace(dialect=Dialect.of("sqlite"), schema="main", fetch=database.rows)
    with pytest.raises(Refused, match="v, where gone"):
        require_read(catalog, "SELECT * FROM v", Policy())


@pytest.mark.parametrize("engine", ["sqlite"])
def test_views_whose_names_differ_by_the_case_of_an_accent_are_both_seen(project, database):
    database.run("CREATE VIEW É AS SELECT * FROM pragma_optimize; CREATE VIEW é AS SELECT 1")
    project.configure(database.inventory())
    assert [project.call("db", "query", f"SELECT * FROM {name}").code for name in "Éé"] == [3, 0]
