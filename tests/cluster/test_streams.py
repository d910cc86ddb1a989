"""Databases behind a Service, and actions in a pod."""

import pytest

from tests.support.databases import series, unused_port


def behind_a_service(project, cluster, database, port=None):
    port, number = port or database.server.port, 6000
    cluster.run("db", container={"ports": [{"name": "sql", "containerPort": port}]})
    spec = {"selector": {"app": "db"}, "ports": [{"port": number, "targetPort": "sql"}]}
    cluster.create("services", {"metadata": {"name": "sql"}, "spec": spec})
    inventory = database.inventory().replace(f":{database.server.port}/", f":{number}/")
    inventory = inventory.replace("url =", 'via = "cluster:service/sql"\nurl =')
    project.configure(inventory + cluster.table("dev"))


@pytest.mark.parametrize("engine", ["postgresql", "mariadb"])
def test_a_database_is_reached_through_its_service_by_a_get(project, cluster, database, engine):
    behind_a_service(project, cluster, database)
    wide = f"SELECT repeat('x', 80) AS x, n FROM ({series(engine, 5000)}) s"
    reply = project.call("db", "query", wide, "--limit", "5000", "--max-bytes", "1MB")
    assert sorted(row[1] for row in reply.data["rows"]) == list(range(1, 5001))
    sleep = "SELECT count(*) FROM ({0}) a, ({0}) b, ({0}) c".format(series(engine, 10_000))
    assert project.call("db", "query", sleep, "--timeout", "1s").code == 5
    assert ("reader", "get", "pods/portforward", cluster.name) in cluster.requests()
    assert not cluster.changes()


@pytest.mark.parametrize("engine", ["postgresql"])
def test_a_service_that_leads_nowhere_is_unreachable(project, cluster, database):
    behind_a_service(project, cluster, database, unused_port())
    assert project.call("db", "query", "SELECT 1").code == 6
    cluster.delete("services/sql")
    assert project.call("db", "query", "SELECT 1").error["code"] == "no_service"


ACTIONS = """
    [actions.say]
    description = "Says it"
    effect = "read"
    service = "api"
    command = ["sh", "-c", 'echo "$HOSTNAME $API_KEY $1"; exit "$2"', "sh", "{{word}}", "{{code}}"]
    params = { word = { type = "string" }, code = { type = "int", default = 0 } }
    [actions.flood]
    description = "Prints a lot"
    effect = "read"
    service = "api"
    command = ["seq", "100000"]
    [actions.nap]
    description = "Sleeps"
    effect = "write"
    service = "api"
    command = ["sleep", "{{seconds}}"]
    params = { seconds = { type = "int" } }
    timeout = "3s"
"""


@pytest.fixture
def pod(project, cluster):
    cluster.run("api", container={"env": [{"name": "API_KEY", "value": "k-12345"}]})
    project.configure(cluster.inventory("api") + ACTIONS)
    return cluster.pod_names("api")[0]


def test_an_action_runs_in_a_pod_with_its_values_as_data(project, cluster, pod):
    (row,) = project.call("actions", "run", "say", "word=a b; $(id) &x=1").data["hosts"]
    assert (row["host"], row["stdout"]) == (pod, f"{pod} ${{API_KEY}} a b; $(id) &x=1\n")
    failed = project.call("actions", "run", "say", "word=x", "code=9")
    assert (failed.code, failed.data["hosts"][0]["exit"]) == (1, 9)
    flooded = project.call("actions", "run", "flood")
    assert (flooded.code, flooded.data["truncated"]) == (5, True)
    assert {each[0] for each in cluster.requests()} == {"reader"}


def test_a_write_in_a_pod_takes_write_and_is_unknown_once_it_times_out(project, cluster, pod):
    nap = ("actions", "run", "--env", "prod", "nap")
    assert project.call(*nap, "seconds=0").code == 3
    assert not cluster.requests()
    assert project.call("--write", *nap, "seconds=0").code == 0
    assert ("writer", "get", "pods/exec", cluster.name) in cluster.requests()
    assert project.call("--write", *nap, "seconds=9").code == 7
