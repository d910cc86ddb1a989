"""`login` and `logout` on a laptop, with a real keyring and a real browser."""

import json
import re
import subprocess
import sys

import pytest

from opscli.team import logins
from tests.support.team import link_in, team_on


@pytest.fixture
def laptop(team, real_keyring):
    bus = "DBUS_SESSION_BUS_ADDRESS"
    laptop = team.new_laptop(**{bus: real_keyring.variables[bus]})
    laptop.write("opscli.toml", 'project = "shop"\n')
    return laptop


def log_in(laptop, person, *options, button="Sign in"):
    with laptop.start("--write", "login", person.team.url, *options) as process:
        person.open(link_in(process))
        person.press(button)
        out, errors = process.communicate(timeout=120)
    return json.loads(out or errors.splitlines()[-1])


def files_with_tokens(laptop):
    files = [file for file in laptop.root.parent.rglob("*") if file.is_file()]
    return [file for file in files if re.search(rb"opscli_[\w-]{43}", file.read_bytes())]


def spoil_login(laptop, team, keyring, **changes):
    name = f"{team.url} for {laptop.state}/opscli"
    spoiled = json.dumps(json.loads(keyring.get("logins", name)) | changes)
    argv = [sys.executable, "-m", "keyring", "set", "opscli:logins", name]
    subprocess.run(argv, input=spoiled, text=True, env=keyring.variables, check=True)


@pytest.mark.parametrize("options", [[], ["--device"]])
def test_after_a_login_the_projects_calls_go_to_the_server(team, laptop, options):
    ana = team.person("sre")
    expected = {"name": ana.name, "groups": ["sre"], "server": team.url}
    reply = log_in(laptop, ana, *options)
    assert (reply["data"], reply.get("warnings")) == (expected, None)
    assert "You are signed in" in ana.text
    assert expected.items() <= laptop.run("whoami").data.items()
    assert [path.name for path in laptop.root.iterdir()] == ["opscli.toml"]
    assert files_with_tokens(laptop) == []
    assert laptop.run("whoami", cwd=laptop.root.parent).data["server"] is None


def test_a_login_that_is_denied_stores_nothing(team, laptop):
    assert log_in(laptop, team.person(), button="Deny")["error"]["code"] == "not_signed_in"
    assert logins.server_for(laptop.environ, str(laptop.root)) is None


def test_parallel_calls_renew_once_and_none_trips_the_replay_check(team, laptop, real_keyring):
    ana = team.person()
    log_in(laptop, ana)
    for stale in ({"expires": 0}, {"token": "refused"}):
        spoil_login(laptop, team, real_keyring, **stale)
        racing = [laptop.start("whoami") for _ in range(4)]
        names = [json.loads(each.communicate()[0])["data"]["name"] for each in racing]
        assert names == [ana.name] * 4
    assert team.records(user=ana.name, command="logout") == []


def test_logout_revokes_and_calls_never_fall_back_to_the_laptop(team, laptop, real_keyring):
    log_in(laptop, team.person())
    token = json.loads(real_keyring.get("logins", f"{team.url} for {laptop.state}/opscli"))["token"]
    assert laptop.run("--write", "logout").data["revoked"]
    assert team.whoami(token).code == 4
    refused = laptop.run("whoami")
    assert (refused.code, refused.error["hint"]) == (4, f"opscli --write login {team.url}")
    assert laptop.run("--write", "logout", "--forget").code == 0
    assert laptop.run("whoami").data["server"] is None


def test_a_revoked_person_is_told_so(team, laptop):
    ana = team.person()
    log_in(laptop, ana)
    team.owner.call("--write", "team", "revoke", ana.name)
    refused = laptop.run("whoami")
    assert (refused.code, "was revoked" in refused.error["message"]) == (4, True)


def test_a_token_goes_only_to_the_server_that_issued_it(team, laptop):
    ana = team.person()
    log_in(laptop, ana)
    laptop.environ["OPSCLI_TOKEN"] = team.server.token(f"{ana.name}-bot")
    assert laptop.run("whoami").data["name"] == ana.name  # that one is for OPSCLI_BROKER
    del laptop.environ["OPSCLI_TOKEN"]
    # The same server by another name would accept the token, if it were sent.
    laptop.environ["OPSCLI_BROKER"] = team.url.replace("localhost", "127.0.0.1")
    assert laptop.run("whoami").error["code"] == "not_signed_in"


def test_with_no_keyring_a_login_works_until_it_would_renew(team):
    laptop = team.new_laptop(PYTHON_KEYRING_BACKEND="keyring.backends.fail.Keyring")
    assert "lasts 1h" in log_in(laptop, team.person(), "--device")["warnings"][0]
    assert laptop.run("whoami").data["server"] == team.url
    (file,) = files_with_tokens(laptop)
    kept = json.loads(file.read_text())
    assert (file.stat().st_mode & 0o777, kept["renewing"]) == (0o600, None)
    file.write_text(json.dumps(kept | {"expires": 0}))
    assert laptop.run("whoami").code == 4


def test_over_tls_a_login_trusts_only_the_named_authority_and_the_cookie_is_secure(
    team_server, browser, tmp_path
):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    words = (
        "req -x509 -nodes -newkey rsa:2048 -subj /CN=localhost -addext subjectAltName=DNS:localhost"
    )
    make = ["openssl", *words.split(), "-out", cert, "-keyout", key]
    subprocess.run(make, check=True, capture_output=True)
    team_server.project.configure('project = "shop"')
    team_server.start("--tls-cert", cert, "--tls-key", key)
    with team_on(team_server, browser, tmp_path) as team:
        ana, laptop = team.person(), team.new_laptop()
        (cookie,) = ana.context.cookies()
        assert (cookie["name"], cookie["secure"]) == ("__Host-opscli-session", True)
        assert "certificate" in laptop.run("--write", "login", team.url).error["message"]
        laptop.environ["SSL_CERT_FILE"] = str(cert)
        log_in(laptop, ana)
        assert laptop.run("whoami").data["name"] == ana.name
