import json
import subprocess
import tomllib
from pathlib import Path

import pytest

from opscli.config.foreign import databases_in
from tests.support.shop import INVENTORY

INIT = ("--write", "init")
MCP = {
    "mcpServers": {
        "orders": {
            "command": "npx",
            "env": {
                "MYSQL_HOST": "127.0.0.1",
                "MYSQL_PORT": 3307,
                "MYSQL_USER": "app",
                "MYSQL_PASS": "marker-1",
                "MYSQL_DB": "shop",
            },
        },
        "stats": {"args": ["--dsn", "postgres://ro:marker%402@db.example.com/st?sslmode=require"]},
        "files": {"command": "npx", "args": ["server-filesystem", "."]},
    }
}


def inventory(project):
    return tomllib.loads((project.root / "opscli.toml").read_text(encoding="utf-8"))


def test_only_the_demo_trusts_itself_and_only_what_it_wrote(project):
    project.write("policies/production.toml", '[write]\nallow = ["*"]')
    assert project.run(*INIT, "--demo").code == 0
    reply = project.run("db", "query", "SELECT 1")
    assert "policies/production.toml" in reply.json["warnings"][0]
    assert project.call("can", "db.query", "--env", "prod").data["write"] == "approve"


def test_the_demos_tour_runs(project):
    tour = Path(__file__).parents[2] / "docs/demo.sh"
    ran = subprocess.run(["sh", tour], env=project.environ, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout
    assert "main is down" in ran.stdout


@pytest.mark.parametrize("options", [(), ("--url", "sqlite:///a b.db")])
def test_a_starter_waits_for_trust(project, options):
    assert project.call("init", *options).code == 3
    assert not list(project.root.iterdir())
    assert project.call(*INIT, *options).code == 0
    assert project.call("db", "list").error["code"] == "untrusted"
    project.trust()
    assert project.call("db", "list").code == 0


def test_on_a_terminal_it_offers_to_trust(project):
    assert project.terminal(*INIT, "--url", "sqlite:///a.db", answers=["y"]).code == 0
    assert project.call("db", "list").code == 0


@pytest.mark.parametrize(
    ("file", "options"),
    [("opscli.toml", ()), ("opscli.toml", ("--url", "sqlite:///a")), ("shop.db", ("--demo",))],
)
def test_it_never_overwrites(project, file, options):
    mine = project.write(file, "mine")
    assert project.call(*INIT, *options).code == 3
    assert (mine.read_text(), list(project.root.iterdir())) == ("mine", [mine])


def test_an_mcp_config_is_imported_and_its_passwords_moved(project, keyring):
    project.write(".mcp.json", "\ufeff" + json.dumps(MCP, indent=2).replace("\n", "\r\n"))
    assert "db.example.com" not in project.run("init", "--from", ".mcp.json", "--dry-run").stdout
    reply = project.run(*INIT, "--from", ".mcp.json", "--env", "live")
    assert inventory(project)["env"]["live"] == {
        "policy": "read-only",
        "databases": {
            "orders": {"url": "mysql://app@127.0.0.1:3307/shop", "password": "keyring:live-orders"},
            "stats": {
                "url": "postgresql://ro@db.example.com/st",
                "password": "keyring:live-stats",
                "tls": {"mode": "require"},
            },
        },
    }
    assert keyring.get("project", "live-orders") == "marker-1"
    assert keyring.get("project", "live-stats") == "marker@2"
    assert "Delete the server orders and the server stats" in reply.data["next"][0]
    assert "marker" not in str(reply) + str(project.audit_records())


def test_importing_into_an_inventory_keeps_it_and_can_be_run_again(project, keyring):
    before = "# ours\r\n" + INVENTORY.replace("\n", "\r\n")
    file = project.write("opscli.toml", before)
    project.write(".mcp.json", json.dumps(MCP))
    words = (*INIT, "--from", ".mcp.json", "--server", "orders", "--env", "prod", "--via", "jump")
    assert project.run(*words, "--db", "main").code == 3
    assert project.run(*words, "--db", "legacy").code == 0
    once = file.read_bytes()
    assert project.run(*INIT, "--from", ".mcp.json", "--server", "orders").code == 0
    assert project.run(*words, "--db", "legacy").code == 0
    assert once == file.read_bytes()
    assert once.startswith(before.encode())
    prod = inventory(project)["env"]["prod"]
    assert (prod["policy"], prod["databases"]["legacy"]["via"]) == ("production", "jump")


def test_with_no_keyring_nothing_is_imported(project):
    project.write(".mcp.json", json.dumps(MCP))
    project.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    project.environ["OPSCLI_BROKER"] = "off"
    assert project.run(*INIT, "--from", ".mcp.json").code == 4
    assert not (project.root / "opscli.toml").exists()


@pytest.mark.parametrize(
    ("file", "text", "url", "password"),
    [
        (
            ".env",
            "export DATABASE_URL='postgres://u:p#/@ss@h:6/d'\r\n",
            "postgresql://u@h:6/d",
            "p#/@ss",
        ),
        (
            ".env",
            'DB_CONNECTION=pgsql\nDB_HOST=h\nDB_DATABASE=d\nDB_USERNAME=u\nDB_PASSWORD="a b" # c\n'
            "MAIL_USERNAME=x\nREDIS_PASSWORD=y",
            "postgresql://u@h/d",
            "a b",
        ),
        (
            ".env",
            "PGHOST=/run/pg\nPGUSER=u\nPGDATABASE=d",
            "postgresql://u@localhost/d?host=/run/pg",
            "",
        ),
        (
            ".env",
            "DB_HOST=::1\nDB_PORT=3306\nDB_USER=u@x\nDB_NAME=d",
            "mysql://u%40x@[::1]:3306/d",
            "",
        ),
        (".env", "U=u\nDATABASE_URL=mysql+pymysql://${U}:p@h/d?charset=utf8", "mysql://u@h/d", "p"),
        (".env", "PGUSER=u\nPGPASSWORD='a${b}\\\\c'", "postgresql://u@localhost/", "a${b}\\\\c"),
        (".env", "DB_URL=jdbc:mysql://h/d\nDB_USERNAME=u\nDB_PASSWORD=p", "mysql://u@h/d", "p"),
        (
            ".my.cnf",
            '!includedir /x\n[mysqld]\nuser=mysql\n[client]\n user = u\npassword = "a#%b" # c\n'
            "host=h\n[mysql]\nno-beep\ndatabase=d",
            "mysql://u@h/d",
            "a#%b",
        ),
        (
            ".mcp.json",
            '{"mcpServers":{"a":{"args":["run","-e","MYSQL_USER=u","-e","MYSQL_PASSWORD=p"]}}}',
            "mysql://u@localhost/",
            "p",
        ),
    ],
)
def test_other_tools_files_as_people_write_them(file, text, url, password):
    (found,) = [each.expanded({}) for each in databases_in(text, file, {})]
    assert (found.url, found.password) == (url, password)


def test_a_file_that_does_not_say_its_engine_is_not_guessed(project):
    project.write(".env", "DB_HOST=h\nDB_USER=u\nDB_PASSWORD=marker")
    reply = project.call(*INIT, "--from", ".env")
    assert reply.code == 2
    assert "which engine" in reply.error["message"]


def test_what_cannot_be_imported_is_named_and_the_rest_goes_on(project):
    url = "postgres://u@h/d?sslmode=verify-ca&sslrootcert=/ca.pem&options=x"
    project.write(".env", f"A_URL={url}\nB_URL=postgres://h/d\nPGUSER=u\nPGPASSWORD=a${{UNSET}}b")
    warnings = project.call(*INIT, "--from", ".env").json["warnings"]
    for name, warning in zip(("options", "B_URL", "PGPASSWORD"), warnings, strict=True):
        assert name in warning
    (database,) = inventory(project)["env"]["imported"]["databases"].values()
    assert database["tls"] == {"mode": "verify-ca", "ca": "/ca.pem"}


def test_a_hint_leaves_a_typed_password_out(project):
    for after in ((), ("--write",)):
        hint = project.call("init", "--url", "mysql://u:marker@h/d", *after).error["hint"]
        assert hint == "opscli --write init --url mysql://u@h/d"
    hint = project.call("secrets", "set", "a", "marker", "--write").error["hint"]
    assert hint == "opscli --write secrets set a"
