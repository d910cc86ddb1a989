import io
import os

import pytest

from opscli.caller import Caller
from opscli.config.secrets import Secrets
from opscli.errors import BadCredentials
from opscli.principal import Principal
from tests.support.databases import PASSWORD

INVENTORY = """\
project = "{}"
[env.dev.databases.main]
url = "mysql://a@127.0.0.1:1/shop"
password = "keyring:main"
"""
SET = ("--write", "secrets", "set", "main")


def test_a_secret_is_stored_listed_and_deleted_but_never_shown(project, keyring):
    project.configure(INVENTORY.format("stdin"))
    secret = " pä$$ w'ord "
    replies = [project.run("secrets", "list"), project.run(*SET, stdin=secret + "\r\n")]
    assert keyring.get("stdin", "main") == secret
    replies += [project.run("secrets", "list"), project.run("db", "query", "--verbose", "SELECT 1")]
    replies += [project.run("--write", "secrets", "delete", "main")]
    assert keyring.get("stdin", "main") is None
    assert [reply.code for reply in replies] == [0, 0, 0, 6, 0]
    assert [replies[n].data["secrets"][0]["state"] for n in (0, 2)] == ["missing", "set"]
    assert "w'ord" not in str(replies) + str(project.audit_records())
    missing = project.run("db", "query", "SELECT 1")
    assert (missing.code, missing.error["hint"]) == (4, "opscli --write secrets set main")


def test_the_prompt_is_hidden_and_works_before_trust(project, keyring):
    project.write("opscli.toml", INVENTORY.format("prompt"))
    reply = project.terminal(*SET, answers=["hunter2"])
    assert (reply.code, keyring.get("prompt", "main")) == (0, "hunter2")
    assert "hunter2" not in reply.stdout


def test_a_secret_is_never_an_argument_or_empty(project, keyring):
    project.configure(INVENTORY.format("refused"))
    for reply in (project.run(*SET, "hunter2"), project.run(*SET, stdin="\n")):
        assert reply.code == 2
        assert "hunter2" not in reply.stderr
    assert keyring.get("refused", "main") is None


def test_with_no_keyring_the_error_names_the_other_kinds(project):
    project.configure(INVENTORY.format("none"))
    project.environ["PYTHON_KEYRING_BACKEND"] = "keyring.backends.fail.Keyring"
    project.environ["OPSCLI_BROKER"] = "off"
    for reply in (project.run(*SET, stdin="x"), project.run("db", "query", "SELECT 1")):
        assert reply.code == 4
        assert all(kind in reply.error["hint"] for kind in ("env:", "file:", "command:"))


def test_references_are_tried_in_order(tmp_path):
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), io.BytesIO())
    caller = Caller(
        cwd=tmp_path,
        environ={**os.environ, "SET": "from env"},
        principal=Principal.of_account(0, {}),
        **streams,
    )
    secrets = Secrets(caller, tmp_path, "p", str)
    (tmp_path / "pass word").write_bytes("\ufefffrom file\r\n".encode())
    assert secrets.resolve(("env:UNSET", "env:SET", "file:pass word")) == "from env"
    assert secrets.resolve(("file:absent", "file:pass word")) == "from file"
    assert secrets.resolve(("command:exit 1", "command:echo from command")) == "from command"
    assert secrets.redact("a from%20env b from file") == "a [redacted] b [redacted]"
    with pytest.raises(BadCredentials, match=r"UNSET.*exited 3"):
        secrets.resolve(("env:UNSET", "command:exit 3"))


def test_a_rotated_or_deleted_secret_is_never_served_stale(project, keyring, database_servers):
    database = database_servers.create("postgresql", "rotated")
    project.configure(
        INVENTORY.format("rotated").replace("mysql://a@127.0.0.1:1/shop", database.url())
    )
    for secret, code in ((PASSWORD, 0), ("wrong", 4), (PASSWORD, 0)):
        project.run(*SET, stdin=secret)
        assert project.run("db", "query", "SELECT 1").code == code
    project.run("--write", "secrets", "delete", "main")
    assert project.run("db", "query", "SELECT 1").code == 4
