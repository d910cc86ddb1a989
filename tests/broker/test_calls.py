"""A call through the helper behaves as it does without one."""

import os
import re
import signal
import subprocess
import sys

import pytest

from tests.support.broker import OPSCLI, is_alive
from tests.support.waiting import eventually

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
on_sqlite = pytest.mark.parametrize("engine", ["sqlite"])
on_postgresql = pytest.mark.parametrize("engine", ["postgresql"])


@pytest.fixture
def shop(project, database, helper):
    database.run("CREATE TABLE t (n INT PRIMARY KEY); INSERT INTO t VALUES (1)")
    project.configure(database.inventory())
    eventually(lambda: not helper.workers(busy=True))
    return project


def shell(project, script):
    return subprocess.run(
        ["sh", "-c", script, OPSCLI],
        cwd=project.root,
        env=project.environ,
        capture_output=True,
        timeout=60,
    )


def waiting_call(project, helper, *argv):
    """A call that waits for its SQL, and the worker that has it."""
    others = set(helper.workers(busy=True))
    process = subprocess.Popen(
        [OPSCLI, *argv, "db", "query", "--env", "dev", "-"],
        cwd=project.root,
        env=project.environ,
        process_group=0,
        **dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE),
    )
    # More than a pipe holds, so that this returns only once the worker is reading.
    process.stdin.write(b" " * 200_000)
    process.stdin.flush()
    (worker,) = set(helper.workers(busy=True)) - others
    return process, worker


@on_sqlite
@pytest.mark.parametrize(
    "script",
    [
        '"$0" --help',
        '"$0" db query --help',
        '"$0" db query "SELECT n, \'é\' FROM t"',
        '"$0" db query --format csv "SELECT n FROM t" | head -c 1',
        'echo "SELECT 2" | "$0" db query -',
        '"$0" db query "SELECT 1" <&-',
        '"$0" db query "SELECT 1" >&-',
        '"$0" db query "SELECT 1" >/dev/full',
        '"$0" db query "DELETE FROM t"',
        '"$0" db query "SELECT nothing"',
        '"$0" db query ""',
        '"$0" db query "$(printf "SELECT \'\\377\'")"',
        '"$0" db qeury',
        '"$0"',
        'mkdir -p a/b && cd a/b && "$0" db query "SELECT 1"',
        'mkdir gone && cd gone && rmdir ../gone && "$0" db query "SELECT 1"',
        '_OPSCLI_COMPLETE=complete_bash COMP_WORDS="opscli d" COMP_CWORD=1 "$0"',
    ],
)
def test_output_and_exit_code_are_the_same_with_and_without_it(shop, helper, script):
    def outcome(mode):
        done = shell(shop, f"export OPSCLI_BROKER={mode}; {script}")
        both = re.sub(rb'"id":"\w+"', b"", done.stdout + b"|" + done.stderr)
        assert b"Traceback" not in both
        return done.returncode, both

    before = helper.status()["calls"]
    assert outcome("auto") == outcome("off")
    assert helper.status()["calls"] == before + ("rmdir" not in script)


@on_sqlite
def test_a_terminal_gets_a_table_and_can_answer_a_question(shop, database):
    assert '"ok"' not in shop.terminal("db", "query", "SELECT n FROM t").stdout
    shop.configure(database.inventory(), policy='[read]\nallow = ["*"]\n[write]\napprove = ["*"]')
    write = ("--write", "db", "query", "--env", "dev", "DELETE FROM t WHERE n = 1")
    assert shop.terminal(*write, answers=["dev"]).code == 0
    assert database.rows("SELECT n FROM t") == []


@on_sqlite
def test_a_warm_call_loads_only_the_client(shop):
    def loaded(*arguments):
        done = subprocess.run(
            [sys.executable, "-X", "importtime", *arguments],
            cwd=shop.root,
            env=shop.environ,
            capture_output=True,
            text=True,
            check=True,
        )
        return {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    call = "import opscli.entry; opscli.entry.main()"
    extra = loaded("-c", call, "db", "query", "SELECT 1") - loaded("-c", "pass")
    client = {f"opscli.broker.{name}" for name in ("address", "client", "wire")}
    assert extra <= {"opscli", "opscli.entry", "opscli.broker", "_socket", *client}


@on_sqlite
def test_calls_do_not_queue_behind_a_slow_one(shop, helper):
    slow, _ = waiting_call(shop, helper)
    before = helper.status()["calls"]
    assert shop.run("db", "query", "SELECT 2").data["rows"] == [[2]]
    assert helper.status()["calls"] == before + 1
    assert b"[[3]]" in slow.communicate(b"SELECT 3")[0]


@on_postgresql
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_ending_the_client_cancels_its_query(shop, database, number):
    running = "SELECT count(*) FROM pg_stat_activity WHERE state = 'active' AND query LIKE 'WITH%'"
    process = shop.start("db", "query", "--timeout", "100s", ENDLESS)
    eventually(lambda: database.value(running))
    process.send_signal(number)
    process.communicate(timeout=30)
    assert process.returncode == (130 if number in (signal.SIGINT, signal.SIGTERM) else -number)
    eventually(lambda: not database.value(running))


@on_sqlite
def test_a_suspended_call_reads_nothing_until_it_is_resumed(shop, helper):
    process, _ = waiting_call(shop, helper)
    process.send_signal(signal.SIGTSTP)
    assert os.WIFSTOPPED(os.waitpid(process.pid, os.WUNTRACED)[1])
    process.stdin.write(b"SELECT 5")
    process.stdin.close()
    with pytest.raises(AssertionError):
        eventually(lambda: not helper.workers(busy=True), 0.5)
    process.send_signal(signal.SIGCONT)
    assert b"[[5]]" in process.stdout.read()
    assert process.wait(30) == 0


@on_sqlite
@pytest.mark.parametrize(("first", "code"), [((), 1), (("--write",), 7)])
def test_a_crash_costs_one_call_and_it_is_not_run_again(shop, helper, first, code):
    process, worker = waiting_call(shop, helper, *first)
    os.kill(worker, signal.SIGKILL)
    assert process.wait(30) == code
    assert b'"broker_lost"' in process.stderr.read()
    assert shop.run("db", "query", "SELECT 1").code == 0


@on_sqlite
def test_a_hung_worker_lets_go_at_the_third_interrupt_and_is_killed(shop, helper):
    process, worker = waiting_call(shop, helper)
    os.kill(worker, signal.SIGSTOP)
    eventually(lambda: process.send_signal(signal.SIGINT) or process.poll() is not None)
    eventually(lambda: not is_alive(worker))
    assert shop.run("db", "query", "SELECT 1").code == 0


def test_a_path_means_what_it_means_to_the_client(project, helper):
    missing = project.run("--write", "init", "--from", "absent.env")
    assert (missing.code, missing.error["code"]) == (2, "unreadable_file")
    settings = "DATABASE_URL=postgresql://reader@127.0.0.1/piped\n"
    assert project.run("--write", "init", "--from", "/dev/stdin", stdin=settings).code == 0
    assert "piped" in (project.root / "opscli.toml").read_text()


@pytest.mark.parametrize(
    ("value", "code", "error"),
    [("on", 2, "bad_broker"), ("./absent.sock", 6, "broker_unreachable")],
)
def test_a_named_broker_never_falls_back(project, value, code, error):
    project.environ["OPSCLI_BROKER"] = value
    reply = project.run("capabilities")
    assert (reply.code, reply.error["code"]) == (code, error)
