"""People on a team server. Tests share one server, each with its own names and address."""

import base64
import re
from contextlib import contextmanager
from itertools import count

import httpx2
import pytest

from opscli.team.protocol import DEVICE_GRANT
from tests.support.browser import Visitor
from tests.support.project import Project
from tests.support.server import team_server_in
from tests.support.shop import execute

INVENTORY = """\
project = "shop"

[env.prod]
policy = "production"
databases.main.url = "sqlite:///prod.db"

[env.vault]
policy = "vault"
databases.main.url = "sqlite:///vault.db"

[actions.close]
description = "Close an order"
effect = "write"
db = "main"
sql = "UPDATE orders SET status = 'closed' WHERE id = :id"
params.id.type = "int"
"""
VAULT = """\
extends = "production"
members = ["backend", "sre"]
read.hide = ["orders.card"]
approvals.group = "sre"
profiles.ci.write.default = "allow"
"""
_numbers = count(1)


class Person(Visitor):
    def __init__(self, team, name):
        super().__init__(team.browser, extra_http_headers=team.forwarded, ignore_https_errors=True)
        self.team, self.name = team, name

    @property
    def passkey(self):
        (credential,) = self.authenticator("getCredentials")["credentials"]
        raw = base64.b64decode(credential["credentialId"])
        return base64.urlsafe_b64encode(raw).decode().rstrip("=")

    def tokens(self):
        """Those of a new login, by the device flow."""
        http, client = self.team.http, {"client_id": "opscli"}
        codes = http.post("/device/code", data=client).json()
        self.open(codes["verification_uri_complete"])
        self.sign_in()
        form = client | {"grant_type": DEVICE_GRANT, "device_code": codes["device_code"]}
        return http.post("/token", data=form).json()

    def sign_in(self):
        self.press("Sign in")

    def laptop(self):
        return self.team.server.laptop(self.tokens()["access_token"])

    def post(self, path, body=None, headers=None):
        """What a button would send, with this browser's cookies."""
        cookies = "; ".join(f"{each['name']}={each['value']}" for each in self.context.cookies())
        sent = {"origin": self.team.url, "cookie": cookies} | (headers or {})
        return self.team.http.post(path, json=body or {}, headers=sent)

    def sign(self, asked):
        """The passkey's answer to a challenge, as the page's script would send it."""
        credential = self.page.evaluate("asked => usePasskey(asked)", asked)
        return {"nonce": asked["nonce"], "credential": credential}


class Team:
    def __init__(self, server, browser, folder):
        self.server, self.browser, self.url, self._folder = server, browser, server.url, folder
        self.owner = server.project
        # As a proxy would say it. Failed sign-ins are counted by address.
        self.forwarded = {"x-forwarded-for": f"2001:db8::{next(_numbers):x}"}
        self.http = httpx2.Client(
            base_url=self.url, headers=self.forwarded, trust_env=False, timeout=60
        )
        self.people = []

    def invite(self, name, *groups, options=()):
        words = [word for group in groups for word in ("--group", group)]
        return self.owner.call("--write", "team", "invite", name, *words, *options).data["url"]

    def stranger(self, name=None):
        self.people.append(Person(self, name or unique("ana")))
        return self.people[-1]

    def person(self, *groups):
        """Invited, with a passkey, and signed in."""
        person = self.stranger()
        person.open(self.invite(person.name, *groups))
        person.press("Create passkey")
        return person

    def robot(self, *groups):
        words = [word for group in groups for word in ("--group", group)]
        return self.server.laptop(self.server.token(unique("bot"), *words))

    def new_laptop(self, **variables):
        """With no login yet, and no browser to open."""
        folder = self._folder / unique("laptop")
        return Project(folder, self.server.helper.variables | variables)

    def whoami(self, token):
        return self.server.laptop(token).call("whoami")

    def ask(
        self, laptop, env="prod", sql="UPDATE orders SET total = total + 1 WHERE id = {}", *more
    ):
        """A write to a row of its own, which waits for a grant."""
        return Write(self, laptop, env, sql, more)

    def records(self, **facts):
        found = self.owner.audit_records()
        return [each for each in found if facts.items() <= each.items() and "outcome" in each]


class Write:
    def __init__(self, team, laptop, env, sql, more):
        self.team, self.laptop, self.env, self.row = team, laptop, env, next(_numbers)
        execute(team.owner, env, f"INSERT INTO orders VALUES ({self.row}, 0, 'open', '4111')")
        self.argv = ("--write", "db", "query", "--env", env, *more, sql.format(self.row))
        self.refusal = self.again().error
        self.id, self.url = self.refusal["approval"], self.refusal["approval_url"]
        self.path = self.url.removeprefix(team.url)

    def again(self):
        return self.laptop.call(*self.argv)

    @property
    def total(self):
        query = f"SELECT total FROM orders WHERE id = {self.row}"
        return execute(self.team.owner, self.env, query)[0][0]

    @property
    def state(self):
        return self.team.owner.call("approvals", "show", self.id).data["state"]


def unique(name):
    return f"{name}{next(_numbers)}"


def link_in(process):
    """The link that a running `opscli login` prints."""
    for line in process.stderr:
        if found := re.fullmatch(r"\s*(http\S+)\n", line):
            return found[1]
    raise AssertionError("no link was printed")


@contextmanager
def shop_server_in(folder):
    with team_server_in(folder) as server:
        for env in ("prod", "vault"):
            columns = "id INTEGER PRIMARY KEY, total INT, status TEXT, card TEXT"
            execute(server.project, env, f"CREATE TABLE orders ({columns})")
        server.project.write("policies/vault.toml", VAULT)
        server.project.configure(INVENTORY)
        yield server.start()


@contextmanager
def team_on(server, browser, folder):
    team = Team(server, browser, folder)
    try:
        yield team
    finally:
        team.http.close()
        for person in team.people:
            person.context.close()


@pytest.fixture(scope="session")
def shop_server(tmp_path_factory):
    with shop_server_in(tmp_path_factory.mktemp("team")) as server:
        yield server


@pytest.fixture
def team(shop_server, browser, tmp_path):
    with team_on(shop_server, browser, tmp_path) as team:
        yield team
