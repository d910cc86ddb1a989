"""The approval page, in a real browser."""

import pytest

from tests.support.shop import execute
from tests.support.waiting import eventually


def test_a_person_is_invited_signs_in_and_approves(team):
    write, ben = team.ask(team.robot()), team.person()
    ben.press("Sign out")
    ben.open(write.url)
    assert "orders" not in ben.text
    ben.press("Sign in")
    assert ben.page.url == write.url
    ben.press("Approve")
    assert f"Approved by {ben.name}" in ben.text
    assert write.total == 0
    done = write.again()
    assert (done.code, write.total) == (0, 1)
    (grant,) = team.records(command="approvals.grant", user=ben.name)
    assert (grant["passkey"], grant["result"]["approval"]) == (ben.passkey, write.id)
    (record,) = team.records(id=done.json["id"])
    assert (record["approved_by"], record["approved_with"]) == (ben.name, ben.passkey)
    assert write.again().error["approval"] != write.id
    ben.open(f"{team.url}/writes")
    assert f"approved by {ben.name}" in ben.text


def test_a_denial_reaches_the_requester_with_its_reason(team):
    write, ben = team.ask(team.robot()), team.person()
    ben.open(team.url)
    ben.page.locator(f"a[href='{write.path}']").click()
    ben.page.get_by_label("Why not").fill("--write the wrong order")
    ben.press("Deny")
    assert ben.button("Approve").count() == 0
    error = write.again().error
    assert (error["code"], write.total) == ("approval_denied", 0)
    assert f"{ben.name} denied this write: --write the wrong order" in error["message"]


def test_a_waiting_write_goes_on_once_it_is_approved(team):
    def pending():
        listed = team.owner.call("approvals", "list").data["approvals"]
        return [each["id"] for each in listed if each["reason"] == ben.name]

    ben, sql = team.person(), "INSERT INTO orders (id) VALUES (-7)"
    argv = ("--write", "db", "query", "--env", "prod", "--reason", ben.name, "--wait", "2m", sql)
    with team.robot().start(*argv) as waiting:
        ben.open(f"{team.url}/requests/{eventually(pending, 120)[0]}")
        ben.press("Approve")
        waiting.communicate(timeout=120)
    assert waiting.returncode == 0
    assert execute(team.owner, "prod", "SELECT id FROM orders WHERE id = -7") == [(-7,)]


def test_a_request_leads_with_the_decision(team):
    ana = team.person()
    laptop = ana.laptop()
    laptop.environ["CLAUDECODE"] = "1"
    sql = "UPDATE orders SET status = 'paid' WHERE id = {}"
    write = team.ask(laptop, "prod", sql, "--reason", "ticket 7")
    ana.open(write.url)
    parts = ["Update 1 row in orders", f"{ana.name} (says it is an agent)", "ticket 7"]
    parts += ["main in prod", "Can be undone for 7 days", sql.format(write.row), "Approve"]
    assert sorted(parts, key=ana.text.index) == parts
    changed = [ana.page.locator(tag).all_inner_texts() for tag in ("del", "ins")]
    assert changed == [["open"], ["paid"]]
    ana.press("Approve")  # with no group, people approve their own agents
    assert write.again().code == 0


@pytest.mark.parametrize(
    ("sql", "options", "parts"),
    [
        ("DELETE FROM orders WHERE id = {}", [], ["Delete 1 row from orders", "open"]),
        ("INSERT INTO orders (total) VALUES ({})", [], ["Insert 1 row into", "(set by the write)"]),
        ("DELETE FROM orders WHERE id = {}", ["--no-undo"], ["Cannot be undone"]),
        ("CREATE TABLE t{} (n INT)", [], ["Cannot be undone", "CREATE TABLE"]),
        ("UPDATE orders SET total = :n WHERE id = {}", ["--param", "n=77"], ["n=77"]),
        (
            "UPDATE orders SET total = 5 WHERE id = {0}; DELETE FROM orders WHERE id = -{0}",
            [],
            ["with 2 statements", "Update 1 row in orders", "Delete 0 rows from orders"],
        ),
    ],
)
def test_each_kind_of_statement_is_shown(team, sql, options, parts):
    write, ben = team.ask(team.robot(), "prod", sql, *options), team.person()
    ben.open(write.url)
    assert [part for part in parts if part not in ben.text] == []


def test_an_undo_and_an_action_are_shown_with_their_rows(team):
    write, ben = team.ask(team.robot()), team.person()
    ben.open(write.url)
    ben.press("Approve")
    undo = ("db", "undo", "--env", "prod", write.again().json["id"])
    action = ("actions", "run", "--env", "prod", "close", f"id={write.row}")
    for words, after in ((undo, "0"), (action, "closed")):
        ben.open(write.laptop.call("--write", *words).error["approval_url"])
        assert "Update 1 row in orders" in ben.text
        assert ben.page.locator("ins").all_inner_texts() == [after]


def test_what_users_wrote_stays_text_and_hides_nothing(team):
    hostile = "<img src=x onerror=alert(1)></pre>\u202e\u200b\u3164\U000e0041\x1b{{{{7*7}}}}"
    sql = f"UPDATE orders SET status = '{hostile}{'x' * 3000}' WHERE id = {{}} /* the end */"
    write = team.ask(team.robot(), "prod", sql, "--reason", hostile.format())
    ben = team.person()
    for url in (team.url, f"{team.url}/writes", write.url):
        ben.open(url)
        assert ben.page.locator("main img").count() == 0
        assert not set("\u202e\u200b\u3164\U000e0041\x1b") & set(ben.page.content())
        assert ben.page.evaluate("() => document.documentElement.scrollWidth") == 390
    shown = ben.page.locator("pre").inner_text()
    assert "<img src=x onerror=alert(1)></pre>U+202EU+200BU+3164U+E0041U+001B{{7*7}}" in shown
    assert shown.endswith("/* the end */")


def test_a_page_loads_nothing_from_elsewhere_and_cannot_be_framed(team):
    write, ben = team.ask(team.robot()), team.person()
    loaded, complaints = [], []
    ben.page.on("request", lambda request: loaded.append(request.url))
    ben.page.on("console", lambda message: complaints.append(message.text))
    for url in (team.url, f"{team.url}/writes", f"{team.url}/device", write.url):
        policy = ben.open(url).headers["content-security-policy"]
        assert "default-src 'none'" in policy
        assert "unsafe" not in policy
    assert f"{team.url}/static/page.css" in loaded
    assert ([url for url in loaded if not url.startswith(team.url)], complaints) == ([], [])
    ben.open(f"{team.url}/healthz")
    ben.page.set_content(f"<iframe src='{write.url}'></iframe>")
    eventually(lambda: ben.text is not None and any("frame-ancestors" in it for it in complaints))
    (cookie,) = ben.context.cookies()
    assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")


def test_a_person_sees_only_the_environments_that_admit_them(team):
    robot, outsider, member = team.robot("backend"), team.person(), team.person("backend")
    write = team.ask(robot, "vault")
    for url in (team.url, f"{team.url}/writes"):
        outsider.open(url)
        member.open(url)
        assert ("vault" in outsider.text, "vault" in member.text) == (False, True)
    assert outsider.open(write.url).status == 404
    for button in ("challenge", "approve", "deny"):
        assert outsider.post(f"{write.path}/{button}").status_code == 404
    assert outsider.laptop().call("--write", "approvals", "deny", write.id).code == 3
    assert write.state == "pending"


def test_only_who_may_approve_sees_a_value_that_may_be_hidden(team):
    sql = "UPDATE orders SET card = 'marker' WHERE id = {}"
    write = team.ask(team.robot("backend"), "vault", sql)
    for group, sees in (("sre", True), ("backend", False)):
        person = team.person(group)
        person.open(write.url)
        assert ("marker" in person.page.content(), "4111" in person.text) == (sees, False)


def test_rows_that_changed_after_the_approval_need_another(team):
    write, ben = team.ask(team.robot()), team.person()
    ben.open(write.url)
    ben.press("Approve")
    execute(team.owner, "prod", f"DELETE FROM orders WHERE id = {write.row}")
    assert write.again().error["approval"] != write.id


@pytest.mark.parametrize("place", ["//localhost:1", "/\\localhost:1", "http://localhost:1/"])
def test_signing_in_leads_only_to_this_server(team, place):
    ben = team.person()
    signed = ben.sign(ben.post("/sign-in/challenge").json())
    assert ben.post("/sign-in", signed | {"next": place}).json() == {"go": "/"}


def test_signing_out_ends_the_session_on_the_server(team):
    ben = team.person()
    cookies = ben.context.cookies()
    ben.press("Sign out")
    ben.context.add_cookies(cookies)
    ben.open(team.url)
    assert ben.button("Sign in").count() == 1
