import shlex

import pytest

from opscli.cli import grammar
from opscli.cli.parser import parse
from opscli.commands.table import all_commands
from tests.support.shop import FIX, fixes


@pytest.mark.parametrize(
    "line",
    [
        "db query --env dev {fix} --write",
        "db --write query --env dev {fix}",
        "db query --write --env dev {fix}",
        "--write=true db query --env dev {fix}",
        "--write --write db query --env dev {fix}",
        "--write db query {fix} --env dev",
        "--write db query --env=dev {fix}",
        "--write db query --json --env dev {fix}",
        "--write --env dev db query {fix}",
        "--write db query {fix}",
        "db query --write {fix}",
    ],
)
def test_a_misplaced_write_or_env_is_refused_with_the_command_that_works(shop, line):
    reply = shop.call(*shlex.split(line.format(fix=shlex.quote(FIX))))
    assert (reply.code, fixes(shop)) == (2, 0)
    assert shop.call(*shlex.split(reply.error["hint"])[1:]).code == 0
    assert fixes(shop) == 1


@pytest.mark.parametrize(
    "line",
    [
        "--writ db query --env dev {fix}",
        "--WRITE db query --env dev {fix}",
        "-w db query --env dev {fix}",
        "--write db query --env dev --env prod {fix}",
        "--write db query --env dev --env=prod {fix}",
        "--write db query --env dev --read-only {fix}",
        "--write db query --env dev --reason --dry-run {fix}",
        "--write db query --env dev --dry {fix}",
        "--write db query --env dev --dry-run=false {fix}",
        "--write db query --env dev --timeout 0 {fix}",
        "--write db query --env dev --timeout soon {fix}",
        "--write db query --env dev --format xml {fix}",
        "--write db query --env dev --idempotency-key '' {fix}",
        "--write db query --env '' {fix}",
        "--write db quer --env dev {fix}",
        "--write db query --env dev UPDATE orders SET total = 1",
        "--write db query --env dev ''",
    ],
)
def test_bad_usage_exits_2_and_changes_nothing(shop, line):
    reply = shop.call(*shlex.split(line.format(fix=shlex.quote(FIX))))
    assert (reply.code, fixes(shop), fixes(shop, "prod")) == (2, 0, 0)
    assert reply.error["hint"]


@pytest.mark.parametrize("sql", ["-- note\nSELECT 1", "--note\nSELECT 1", "--a=b\nSELECT 1"])
def test_sql_that_starts_with_a_comment_is_sql(shop, sql):
    assert shop.call("db", "query", sql).data["rows"] == [[1]]


@pytest.mark.parametrize("flag", ["--dry-run", "--explain"])
def test_a_preview_wins_over_write(shop, flag):
    assert shop.call("--write", "db", "query", "--env", "dev", FIX, flag).code == 0
    assert fixes(shop) == 0


def test_no_variable_turns_write_on(shop):
    shop.environ |= {"OPSCLI_WRITE": "1", "OPSCLI_DB_QUERY_WRITE": "1", "OPSCLI_ENV": "prod"}
    reply = shop.run("db", "query", FIX)
    assert (reply.code, reply.error["code"], fixes(shop)) == (3, "write_required", 0)


def test_a_mistyped_name_gets_the_nearest(shop):
    assert "prod" in shop.call("db", "query", "--env", "prd", "SELECT 1").error["hint"]
    assert "main" in shop.call("db", "query", "--db", "mian", "SELECT 1").error["hint"]
    assert "--limit" in shop.call("db", "query", "--limt", "1", "SELECT 1").error["hint"]
    assert "deploy" in shop.call("delpoy").error["hint"]


def test_top_level_help_is_under_1500_bytes(project):
    reply = project.run("--help")
    assert reply.code == 0
    assert 500 < len(reply.stdout.encode()) < 1500


@pytest.mark.parametrize("command", all_commands().values(), ids=lambda command: command.name)
def test_each_help_is_short_and_its_example_parses(project, command):
    text = project.call(*command.words, "--help").stdout
    assert command.example in text
    assert len(text) < 1700
    assert max(len(line) for line in text.splitlines() if command.example not in line) <= 80
    grammar.read(shlex.split(command.example)[1:], line := grammar.Line())
    assert parse(line, line.command).command is command


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("opscli se", {"services", "secrets"}),
        ("opscli db query --env ", {"dev", "prod"}),
        ("opscli --write services restart --env dev ", {"api"}),
        ("opscli can db.q", {"db.query"}),
        ("opscli health check --format n", {"nagios"}),
        ("opscli actions run ", {"find-order"}),
    ],
)
def test_completion_offers_the_projects_own_names(project, typed, offered):
    project.call("--write", "init", "--demo")
    position = len(typed.split(" ")) - 1
    project.environ |= {"_OPSCLI_COMPLETE": "complete_bash", "COMP_WORDS": typed}
    project.environ["COMP_CWORD"] = str(position)
    assert set(project.run().stdout.split()) == offered
