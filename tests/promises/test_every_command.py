"""One test for each promise in docs/security.md, over every command in the table."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pytest

from opscli.commands.table import all_commands
from opscli.principal import Principal
from opscli.safety.command import Command
from tests.support.databases import PASSWORD
from tests.support.waiting import eventually
from tests.support.world import APPLICATION_SECRET, OPEN


class Case(NamedTuple):
    command: Command
    writing: bool
    in_cluster: bool

    @property
    def in_environment(self):
        return self.command.scope == "environment"


def runtimes(name):
    """Whether to run it in the cluster: no, yes, or each in turn."""
    if name == "services.scale":
        return [True]
    if name in ("services.reload", "deploy.resolve"):
        return [False]
    return [False, True] if name.startswith(("services.", "deploy.", "health.")) else [False]


CASES = {
    f"{'write ' * writing}{name}{' in cluster' * in_cluster}": Case(command, writing, in_cluster)
    for name, command in all_commands().items()
    for writing in {"read": [False], "write": [True], "either": [False, True]}[command.effect]
    for in_cluster in runtimes(name)
}
pytestmark = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


def records_of(world, action):
    before = len(world.project.audit_records())
    reply = action()
    return reply, world.project.audit_records()[before:]


def test_nothing_changes_without_write_and_nothing_untrusted_runs(world, case):
    arguments = world.arguments(case)
    world.project.write(
        "opscli.toml", world.inventory.replace("test -f", "touch untrusted; test -f")
    )
    before = world.state()
    plain = world.call(case, arguments, write=False)
    if case.writing and case.in_environment:
        assert plain.error["code"] == "write_required"
    elif case.command.effect == "write":
        assert plain.code in (2, 3)
    for option in ("--dry-run", "--explain"):
        assert "internal_error" not in world.call(case, arguments, option).stderr
    if case.writing and case.in_environment:
        assert world.call(case, arguments).error["code"] == "drift"
    assert world.state() == before


def test_what_was_shown_is_what_runs(world, case):
    arguments = world.arguments(case)
    dry_run = world.call(case, arguments, "--dry-run")
    if dry_run.code:  # it cannot be planned here, and then it must not run either
        assert not case.in_environment, dry_run
        assert world.call(case, arguments).code != 0
        return
    shown, before = dry_run.data, world.state()
    assert world.call(case, arguments, "--dry-run").data["plan"] == shown["plan"]
    if not case.writing:
        assert {step["effect"] for step in shown["steps"]} == {"read"}
        return
    printed = shlex.split(shown["command"])[1:]
    other = [word.replace(shown["plan"], "0" * 32) for word in printed]
    assert world.project.call(*other).error["code"] == "stale_plan"
    assert world.state() == before
    if case.in_environment:
        reply, records = records_of(world, lambda: world.project.call(*printed))
        assert reply.code == 0, reply
        assert [each["plan"] for each in records] == [shown["plan"]] * 2


def test_output_and_time_are_bounded(world, case):
    arguments, contacts = world.arguments(case), world.contacts()
    reply = world.call(case, arguments, "--max-bytes", "700")
    needs_production = world.contacts() != contacts
    if reply.stdout.startswith('{"ok":'):
        compact = json.dumps(reply.data, separators=(",", ":"), ensure_ascii=False)
        assert len(compact) <= 700 or reply.data["truncated"]
        assert len(compact) <= 2000
    if not needs_production:
        return
    world.tidy()
    arguments = world.arguments(case)
    world.silence()
    with ThreadPoolExecutor() as pool:
        try:
            reply = pool.submit(world.call, case, arguments, "--timeout", "300ms").result(60)
        finally:
            world.resume()
    assert reply.code != 0, reply


def test_a_caller_cannot_widen_its_own_rights(world, case):
    arguments = world.arguments(case)
    world.reset('[read]\ndeny = ["*"]\n[write]\ndeny = ["*"]')
    world.project.write("policies/default.toml", OPEN)
    before = world.state(), world.contacts()
    assert world.call(case, arguments, "--timeout", "1d").error["code"] == "over_ceiling"
    if case.in_environment:
        for options in ([], ["--dry-run"], ["--explain"], ["--ignore-drift"] * case.writing):
            assert world.call(case, arguments, *options).error["code"] == "policy_denied"
    elif not case.writing:
        assert "orders SET total" not in world.call(case, arguments).stdout
    if case.command.administrative and case.writing:
        outsider = Principal("outsider", "token", server="https://ops.example.test")
        assert world.call(case, arguments, principal=outsider).code in (2, 3)
    assert (world.state(), world.contacts()) == before


def test_no_secret_reaches_output_or_the_log(world, case):
    arguments = world.arguments(case)
    for options in (["--dry-run"], ["--explain"], ["--verbose", "--format", "table"]):
        reply, records = records_of(world, lambda: world.call(case, arguments, *options))  # noqa: B023
        for secret in (PASSWORD, APPLICATION_SECRET, "typed-s3cret"):
            assert secret not in reply.stdout + reply.stderr + json.dumps(records)


def test_the_report_is_true_and_recorded(world, case):
    arguments, before = world.arguments(case), world.state()
    reply, records = records_of(world, lambda: world.call(case, arguments))
    *intents, outcome = records
    assert (outcome["event"], outcome["exit"]) == ("outcome", reply.code)
    assert [each["event"] for each in intents] in ([], ["intent"] * case.writing)
    changed = world.state() != before
    if changed:
        assert intents
        assert reply.code in (0, 1, 7)
    if case.writing and case.in_environment:
        assert reply.code == 0, reply
        assert changed or case.command.name == "deploy.unlock"  # no one holds the lock


def test_what_is_unknown_is_refused(world, case):
    arguments = world.arguments(case)
    before = world.state(), world.contacts()
    assert world.call(case, arguments, "--no-such-option").code == 2
    bare = arguments[2:] if arguments[:1] == ["--env"] else arguments
    if case.in_environment:
        assert world.call(case, ["--env", "nowhere", *bare]).error["code"] == "unknown_name"
    if case.command.target_parameter:
        names = ("api", "worker", "web", "find-order", "clear-cache")
        unknown = ["nothing" if word in names else word for word in arguments]
        if unknown == arguments:
            unknown += (
                ["--db", "nothing"] if case.command.target_kind == "database" else ["nothing"]
            )
        assert world.call(case, unknown).error["code"] == "unknown_name"
    assert (world.state(), world.contacts()) == before


def test_nothing_is_left_holding_production(world, case):
    arguments = world.arguments(case)
    own = world.database.rows("SELECT pid FROM pg_stat_activity WHERE backend_type LIKE 'client%'")
    connections, logins, _ = world.contacts()
    world.call(case, arguments)
    assert world.link.connections - connections <= 3
    assert world.host.logins - logins <= 1

    def sessions():
        query = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"
        return set(world.database.rows(query)) - set(own)

    eventually(lambda: not sessions() and not world.host.connection_processes())
    assert not list(world.host.home.rglob("lock*/*"))
