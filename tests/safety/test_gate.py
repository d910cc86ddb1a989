import random
import shlex
import signal
import time

import pytest

from opscli.commands.table import all_commands
from opscli.safety.access import WriteAccess
from tests.support.shop import FIX, INVENTORY, READ_ALL, execute, fixes

WRITE = ("--write", "db", "query", "--env", "dev")
ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"


def test_no_argument_list_without_a_leading_write_obtains_a_handle_that_can_write(
    project, monkeypatch
):
    project.environ["OPSCLI_BROKER"] = "off"
    project.call("--write", "init", "--demo")
    made = []

    def spy(self, **fields):
        made.append(fields["command"].name)
        raise RuntimeError

    monkeypatch.setattr(WriteAccess, "__init__", spy)
    chance = random.Random(20270102)
    values = ["api", "main", "dev", "find-order", "id=1", "demo/v1", "1", "claude", "-", "--"]
    values += ["DELETE FROM orders WHERE id = 1", "DROP TABLE orders", "--write", "--write=1"]
    commands = [each for each in all_commands().values() if each.name != "mcp.serve"]
    codes = []
    for _ in range(1500):
        command = chance.choice(commands)
        flags = [each.flag for each in (*command.parameters, *command.inherited) if each.flag]
        words = [*command.words, *chance.choice([[], ["--env", "dev"]])]
        words += chance.choices(values, k=chance.choice([0, 1, 1, 1, 2]))
        for flag in chance.sample(flags, chance.choice([0, 0, 1, 2])):
            if flag not in ("--wait", "--watch"):
                words += [flag, *chance.choices(values, k=chance.randint(0, 1))]
        if chance.random() < 0.1:
            words.insert(chance.randint(0, len(words)), chance.choice(["-w", "--write ", "--wr"]))
        reply = project.call(*words, stdin="DELETE FROM orders WHERE id = 2")
        assert not made, words
        assert "internal_error" not in reply.stderr, words
        codes.append(reply.code)
    assert codes.count(3) > 30, "too few of the lists got as far as planning a write"
    project.call("--write", "db", "query", "--env", "dev", "DELETE FROM orders WHERE id = 1")
    assert made == ["db.query"]


def test_a_refused_write_prints_the_exact_command(shop):
    sql = "UPDATE orders SET total = 1, note = 'it''s $HOME `x` \"!\"' WHERE id = 1"
    refused = shop.run("db", "query", "--reason=--odd", sql)
    assert (refused.code, fixes(shop)) == (3, 0)
    assert shop.run(*shlex.split(refused.error["hint"])[1:]).code == 0
    assert execute(shop, "dev", "SELECT note FROM orders")[0] == ('it\'s $HOME `x` "!"',)


def test_what_a_dry_run_showed_is_what_runs(shop):
    shown = shop.call("db", "query", "--dry-run", FIX).data
    assert shown["plan"] == shop.call("db", "query", "--dry-run", "--db", "main", FIX).data["plan"]
    other = shop.call(*WRITE, "--plan", shown["plan"], FIX.replace("+ 1", "+ 2"))
    assert (other.code, other.error["code"], fixes(shop)) == (3, "stale_plan", 0)
    assert shop.call(*shlex.split(shown["command"])[1:]).code == 0
    assert shop.call(*WRITE, "--plan", shown["plan"], FIX).code == 0
    assert fixes(shop) == 2


def test_a_plan_goes_stale_when_other_files_are_trusted(shop):
    plan = shop.call("db", "query", "--dry-run", FIX).data["plan"]
    shop.configure(INVENTORY + "# edited\n")
    assert shop.call(*WRITE, "--plan", plan, FIX).error["code"] == "stale_plan"


@pytest.mark.parametrize("note", ["x" * 2000, "password=hunter2-secret"])
def test_long_or_secret_sql_is_printed_by_its_plans_id(shop, note):
    sql = f"UPDATE orders SET total = 1, note = '{note}' WHERE id = 1"
    for reply in (shop.call("db", "query", "--dry-run", sql), shop.call("db", "query", sql)):
        command = reply.data["command"] if reply.code == 0 else reply.error["hint"]
        assert note not in command
        assert "--plan" in command
    words = shlex.split(command)[1:]
    assert shop.call(*words).error["code"] == "approval_required"  # the prompt hid the SQL
    assert shop.terminal(*words).code == 0
    assert execute(shop, "dev", "SELECT note FROM orders")[0] == (note,)


def test_sql_from_stdin_needs_a_grant_where_the_host_would_ask(shop):
    assert shop.run(*WRITE, "-", stdin=FIX).error["code"] == "approval_required"
    shop.configure(INVENTORY, READ_ALL + '[write]\nallow = ["db.query"]')
    assert shop.run(*WRITE, "-", stdin="\ufeff" + FIX + ";\r\n").code == 0
    assert fixes(shop) == 1


@pytest.mark.parametrize("flags", [(), ("--dry-run",), ("--explain",)])
def test_policy_denial_holds_for_previews_too(shop, flags):
    shop.configure(INVENTORY, READ_ALL)
    reply = shop.call(*WRITE, *flags, FIX)
    assert (reply.code, reply.error["code"], fixes(shop)) == (3, "policy_denied", 0)


def test_a_denied_read_cannot_be_had_through_a_preview(shop):
    shop.configure(INVENTORY, READ_ALL + 'deny = ["db.query:main"]\n[write]\ndefault = "ask"')
    for words in (("SELECT 1",), ("--dry-run", FIX), ("--explain", "SELECT 1")):
        assert shop.call("db", "query", *words).error["code"] == "policy_denied"
    assert shop.call("db", "tables").code == 0


@pytest.mark.parametrize("flag", ["--timeout=3m", "--limit=10001", "--max-bytes=2MB"])
def test_a_flag_cannot_pass_a_ceiling(shop, flag):
    reply = shop.call("db", "query", flag, "SELECT 1")
    assert (reply.code, reply.error["code"]) == (3, "over_ceiling")


def test_an_idempotency_key_runs_a_write_once(shop):
    keyed = (*WRITE, "--idempotency-key", "k1")
    racing = [shop.start(*keyed, FIX) for _ in range(4)]
    codes = [(each.communicate(), each.returncode)[1] for each in racing]
    assert set(codes) <= {0, 7}
    assert shop.call(*keyed, FIX).data["affected"] == 1
    assert fixes(shop) == 1
    assert shop.call(*keyed, FIX.replace("id = 1", "id = 2")).code == 3


def test_a_refusal_leaves_the_key_free(shop):
    keyed = (*WRITE, "--idempotency-key", "k1", "--expect-rows", "2", "DELETE FROM orders")
    assert shop.call(*keyed).code == 3
    execute(shop, "dev", "DELETE FROM orders WHERE id = 3")
    assert shop.call(*keyed).data["affected"] == 2


def test_a_killed_write_is_unknown_in_the_log_and_to_its_key(shop):
    shop.environ["OPSCLI_BROKER"] = "off"
    slow = f"UPDATE orders SET total = ({ENDLESS}) WHERE id = 1"
    keyed = (*WRITE, "--idempotency-key", "k1", slow)
    with shop.start(*keyed) as process:
        while shop.audit_records()[-1]["event"] != "intent":
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(signal.SIGKILL)
    assert shop.call("audit", "list", "--writes").data["calls"][0]["outcome"] == "unknown"
    assert shop.call(*keyed).code == 7


def test_exit_codes_of_the_installed_command(shop):
    query = ("db", "query")
    shop.configure(
        INVENTORY
        + '[env.far.databases.closed]\nurl = "postgresql://a@127.0.0.1:1/b"\n'
        + '[env.far.databases.locked]\nurl = "mysql://a@127.0.0.1:1/b"\npassword = "env:UNSET"\n'
    )
    replies = [
        shop.run(*query, "SELECT 1"),
        shop.run(*query, "SELECT * FROM nowhere"),
        shop.run(*query, "-", stdin="SELECT 1 -- " + "x" * 1_000_000),
        shop.run(*query, FIX),
        shop.run(*query, "--env", "far", "--db", "locked", "SELECT 1"),
        shop.run(*query, "--timeout", "200ms", ENDLESS),
        shop.run(*query, "--env", "far", "--db", "closed", "SELECT 1"),
    ]
    assert [reply.code for reply in replies] == list(range(7))
    for reply in replies[1:]:
        assert reply.stderr.count("\n") == 1
        assert reply.error["hint"]


def test_a_plain_write_is_refused_without_a_server_or_a_password(project):
    far = 'project = "p"\n[env.far.databases.main]\nurl = "mysql://a@127.0.0.1:1/b"\n'
    project.configure(far + 'password = "env:UNSET"', READ_ALL + '[write]\nask = ["db.query"]')
    assert project.call("db", "query", FIX).error["code"] == "write_required"
    assert project.call("db", "query", "--explain", "DROP TABLE t").error["code"] == "policy_denied"


def test_an_export_has_its_own_ceiling_on_time(shop):
    assert shop.call("db", "export", "--timeout", "5m", "SELECT 1").code == 0
    assert shop.call("db", "export", "--timeout", "11m", "SELECT 1").code == 3


def test_a_dry_run_of_a_long_read_stays_within_the_byte_cap(shop):
    reply = shop.call("db", "query", "--dry-run", "-", stdin=f"SELECT '{'x' * 100_000}'")
    assert len(reply.stdout) < 2000
