"""`init --cluster` and `doctor`."""

import tomllib

import pytest
import yaml

from tests.support.waiting import eventually


@pytest.fixture
def init(project, cluster):
    project.environ["KUBECONFIG"] = str(cluster.plane.kubeconfig_of("guest"))
    words = ("init", "--cluster", "reader", "--namespace", cluster.name)
    return lambda *more, write=("--write",): project.call(*write, *words, *more)


def test_init_imports_a_namespaces_workloads_read_only(project, cluster, init):
    containers = [{"name": "proxy", "image": "p"}, {"name": "api", "image": "a"}]
    containers[1]["env"] = [{"name": "PASSWORD", "value": "literal-one"}]
    cluster.run("api", pod={"containers": containers})
    cluster.run("db", kind="statefulset")
    assert init("--dry-run", write=()).code == 0
    assert not cluster.requests()

    assert init("--env", "prod").code == 0

    text = (project.root / "opscli.toml").read_text()
    written = tomllib.loads(text)
    place = {"context": "reader", "namespace": cluster.name}
    assert written["env"]["prod"] == {"policy": "read-only", "cluster": place}
    assert written["services"]["api"]["manager"]["container"] == "api"
    assert "literal-one" not in text
    project.trust()
    assert project.call("services", "status").data["counts"] == {"running": 2}


def test_importing_again_adds_only_what_is_new(project, cluster, init):
    cluster.run("api", wait=False)
    assert init().code == 0
    before = (project.root / "opscli.toml").read_text()
    cluster.run("api", kind="daemonset", wait=False)
    assert [row["name"] for row in init().data["services"]] == ["api", "api-daemonset"]
    assert (project.root / "opscli.toml").read_text().startswith(before)
    assert init("--env", "staging").code == 0
    assert len(tomllib.loads((project.root / "opscli.toml").read_text())["services"]) == 2


def test_init_passes_over_a_sidecar_and_says_what_else_it_could_have_chosen(project, cluster, init):
    containers = [
        {"name": "sql", "image": "r.test/cloud-sql-proxy:2"},
        {"name": "rails", "image": "s"},
    ]
    cluster.run("api", pod={"containers": containers}, wait=False)
    assert init().code == 0
    text = (project.root / "opscli.toml").read_text()
    assert 'container = "rails"} # its other containers: sql' in text


def test_a_workload_of_one_environment_is_not_missed_in_another(project, cluster, init):
    def names(env):
        project.trust()
        rows = project.call("services", "status", "--env", env).data["services"]
        return sorted(row["name"] for row in rows)

    for name in ("api", "billing"):
        cluster.run(name, replicas=0)
    assert init("--env", "prod").code == 0
    cluster.delete("deployments/billing")
    cluster.run("mail", replicas=0)
    assert init("--env", "staging").code == 0
    assert (names("prod"), names("staging")) == (["api", "billing"], ["api", "mail"])
    assert init("--env", "prod").code == 0
    assert names("prod") == ["api", "billing", "mail"]


def test_an_empty_namespace_writes_nothing(project, init):
    assert init().error["code"] == "import_failed"
    assert not (project.root / "opscli.toml").exists()


def test_doctor_names_missing_rights_and_prints_roles_that_suffice(project, cluster):
    for name in ("api", "other"):
        cluster.run(name)
    project.configure(
        cluster.inventory("api").replace('"reader"', '"guest"').replace('"writer"', '"guest"')
    )

    reply = project.call("doctor")

    assert reply.code == 1
    (found,) = (each for each in reply.data["findings"] if each["kind"] == "cluster")
    assert "get deployments" in found["detail"]
    assert "get pods/log" in found["detail"]
    reading, writing = yaml.safe_load_all(reply.data["roles"]["prod"])
    assert {verb for rule in reading["rules"] for verb in rule["verbs"]} == {"get", "list"}
    granted = {
        name for role in (reading, writing) for x in role["rules"] for name in x["resources"]
    }
    assert not granted & {"secrets", "statefulsets", "pods/exec", "pods/portforward"}
    assert not cluster.changes()
    cluster.bind("guest", reading)
    eventually(lambda: project.call("doctor").code == 0)
    cluster.bind("guest", writing)
    eventually(
        lambda: project.call("--write", "services", "restart", "--env", "prod", "api").code == 0
    )
    with cluster.plane.open("PATCH", cluster.path("deployments/other"), {}, "guest") as answer:
        assert answer.status == 403


def test_doctor_names_a_workload_that_is_not_there(project, cluster):
    project.configure(cluster.inventory("gone"))
    assert "There is no deployment/gone" in project.call("doctor").data["findings"][0]["detail"]
