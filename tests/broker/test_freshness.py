"""Nothing goes stale, and nothing passes from one call to the next."""

import os
import subprocess

import pytest

from tests.support.broker import OPSCLI, copy_package, is_alive
from tests.support.databases import PASSWORD
from tests.support.waiting import eventually

on_sqlite = pytest.mark.parametrize("engine", ["sqlite"])
on_postgresql = pytest.mark.parametrize("engine", ["postgresql"])


def value(project, sql):
    reply = project.run("db", "query", sql)
    assert reply.code == 0, reply.stderr
    return reply.data["rows"][0][0]


def test_new_code_is_used_at_the_next_call(project, new_helper, tmp_path):
    version = copy_package(tmp_path / "installed") / "__init__.py"
    project.environ["PYTHONPATH"] = str(tmp_path / "installed")
    old = new_helper.start(project.environ)["pid"]
    version.write_text('__version__ = "99.1"\n')
    assert "99.1" in project.run("--version").stdout
    eventually(lambda: not is_alive(old))
    eventually(lambda: new_helper.sockets() and new_helper.status())
    assert "99.1" in project.run("--version").stdout
    assert new_helper.status()["calls"] == 1


@on_sqlite
def test_files_trust_and_policy_are_read_at_each_call(project, database, helper):
    project.configure(database.inventory())
    assert value(project, "SELECT 1") == 1
    project.write("opscli.toml", database.inventory(name="other"))
    assert project.run("db", "query", "SELECT 1").json["warnings"]
    project.configure(database.inventory(), policy='[read]\ndeny = ["*"]')
    assert project.run("db", "query", "SELECT 1").error["code"] == "policy_denied"


@on_sqlite
def test_the_working_directory_is_the_callers_and_is_not_kept(project, database, helper, tmp_path):
    project.configure(database.inventory())
    assert value(project, "SELECT 1") == 1
    elsewhere = subprocess.run(
        [OPSCLI, "db", "query", "SELECT 1"], cwd="/", env=project.environ, capture_output=True
    )
    assert elsewhere.returncode in (2, 3)


@on_postgresql
@pytest.mark.parametrize("reference", ["env:DB_PASSWORD", "command:printenv DB_PASSWORD"])
def test_a_variable_lasts_for_one_call(project, database, helper, reference):
    project.configure(database.inventory().replace(f"file:{database.password_file}", reference))
    project.environ["DB_PASSWORD"] = PASSWORD
    assert value(project, "SELECT 1") == 1
    project.environ["DB_PASSWORD"] = "wrong"
    assert project.run("db", "query", "SELECT 1").code == 4
    del project.environ["DB_PASSWORD"]
    assert project.run("db", "query", "SELECT 1").code == 4


@on_postgresql
def test_a_connection_is_kept_but_not_past_its_secret_or_its_server(project, database, helper):
    project.configure(database.inventory())
    session = "SELECT pg_backend_pid()"
    first = value(project, session)
    assert value(project, session) == first
    database.password_file.write_text("rotated")
    assert project.run("db", "query", session).code == 4
    database.password_file.write_text(PASSWORD)
    kept = value(project, session)
    database.run(f"SELECT pg_terminate_backend({kept}, 10000)")
    assert value(project, session) != kept


@on_postgresql
def test_callers_with_other_credentials_share_no_connection(project, database, helper):
    project.configure(database.inventory())
    first = value(project, "SELECT pg_backend_pid()")
    project.environ["SSH_AUTH_SOCK"] = str(project.root / "another-agent")
    assert value(project, "SELECT pg_backend_pid()") != first


@pytest.mark.parametrize("engine", ["mariadb"])
def test_session_state_does_not_reach_the_next_call(project, database, helper):
    database.run("CREATE TABLE t (n INT PRIMARY KEY, m INT); INSERT INTO t VALUES (1, 0)")
    project.configure(database.inventory())
    write = "UPDATE t SET m = (@left_behind := 7) WHERE n = 1"
    assert project.run("--write", "db", "query", "--env", "dev", write).code == 0
    assert database.value("SELECT m FROM t") == 7
    assert value(project, "SELECT @left_behind") is None


def test_files_are_made_with_the_callers_umask(project, helper):
    for umask in (0o077, 0o022):
        folder = project.root / f"{umask:o}"
        folder.mkdir()
        url = "postgresql://reader@127.0.0.1/shop"
        assert project.run("--write", "init", "--url", url, cwd=folder, umask=umask).code == 0
        assert os.stat(folder / "opscli.toml").st_mode & 0o777 == 0o666 & ~umask
