import os
import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from opscli.services.log_times import newer_than

FILES = """
[services.api]
role = "web"
manager = { kind = "command", start = "true", stop = "true", status = "true" }
logs = ["log/*.log"]
"""


def texts(project, *options):
    reply = project.call("services", "logs", "api", *options)
    assert reply.code == 0, reply
    return [line["text"] for line in reply.data["lines"]]


def test_the_managers_log_comes_from_every_host_that_answers(stack):
    lines = stack.project.call("services", "logs", "api").data["lines"]
    assert [(line["host"], line["text"][:8]) for line in lines] == [
        ("web1", "starting"),
        ("web2", "starting"),
    ]
    stack.hosts["web1"].stop()
    reply = stack.project.call("services", "logs", "api")
    assert (reply.code, [line["host"] for line in reply.data["lines"]]) == (6, ["web2"])


def test_lines_and_grep(here):
    project = here(FILES)
    project.write("log/a b.log", "ERROR early\n" + "".join(f"line {n}\n" for n in range(5000)))
    assert texts(project, "--lines", "2") == ["line 4998", "line 4999"]
    assert texts(project, "--lines", "2", "--grep", "ERROR|e 7$") == ["ERROR early", "line 7"]
    assert texts(project, "--limit", "1") == ["line 4999"]
    assert project.call("services", "logs", "api", "--grep", "(").code == 2
    assert texts(project, "--grep", r"(?i)^error\s(?:early)") == ["ERROR early"]
    assert texts(project, "--grep", r"^[\w]+\D7$|^\d$") == ["line 7"]
    assert project.call("services", "logs", "api", "--grep", "line (?!7)").code == 2
    assert project.call("services", "logs", "api", "--lines", "99999999").code == 3


def test_a_cut_keeps_the_newest_lines_of_every_log_and_says_so(here):
    project = here(FILES)
    project.write("log/a.log", "".join(f"a{n} {'x' * 500}\n" for n in range(900)))
    project.write("log/b.log", b"\xff\x1b[2J" + b"y" * 100_000 + b"\nlast")
    reply = project.call("services", "logs", "api", "--lines", "900")
    assert len(reply.stdout.encode()) <= 24_000
    assert reply.data["truncated"]
    assert {"a899", "last"} <= {line["text"].split()[0] for line in reply.data["lines"]}
    assert "\x1b" not in project.call("services", "logs", "api", "--format", "table").stdout


def test_a_search_that_stops_short_says_so(here):
    project = here(FILES)
    project.write("log/a.log", "needle\n" + "hay\n" * 150_000)
    reply = project.call("services", "logs", "api", "--grep", "needle")
    assert (reply.data["lines"], reply.data["truncated"]) == ([], True)
    assert "were looked at" in reply.json["warnings"][0]


def test_secrets_are_redacted_and_cannot_be_searched_for(here, project):
    project.environ |= {"READER": "hunter2-reader", "WRITER": "hunter2-writer"}
    here(
        FILES
        + """[env.prod.databases.main]
        url = "postgresql://app@127.0.0.1/shop"
        password = "env:READER"
        write = { user = "w", password = "env:WRITER" }
        """
    )
    project.write("log/a.log", "a hunter2-reader\nb hunter2-writer\nc redis://me:hunter2@cache\n")
    assert [text[0] for text in texts(project) if "hunter2" not in text] == ["a", "b", "c"]
    assert texts(project, "--grep", "hunter") == []


def test_since_reads_the_lines_times(here):
    project = here(FILES)
    old, new = (datetime.now(UTC) - timedelta(minutes=minutes) for minutes in (90, 1))
    project.write("log/a.log", f"{old} old\n  trace\n{new} new\n  its trace\n")
    os.utime(project.write("log/stale.log", "undated\n"), (0, time.time() - 7200))
    assert texts(project, "--since", "1h") == [f"{new} new", "  its trace"]
    assert len(texts(project, "--since", (old - timedelta(minutes=1)).isoformat())) == 4
    project.write("log/stale.log", "undated\n")
    assert (
        "no times" in project.call("services", "logs", "api", "--since", "1h").json["warnings"][0]
    )
    assert project.call("services", "logs", "api", "--since", "soon").code == 2


@pytest.mark.parametrize(
    "form",
    [
        "%Y-%m-%d %H:%M:%S,123 INFO",
        '{"time":"%Y-%m-%dT%H:%M:%S.5%z"}',
        "%Y/%m/%d %H:%M:%S [error]",
        "10.0.0.1 - - [%d/%b/%Y:%H:%M:%S %z] GET",
        "1:M %d %b %Y %H:%M:%S.000 * Ready",
        "%b %e %H:%M:%S web1 api[1]:",
    ],
)
def test_usual_times_are_understood_in_the_hosts_zone(form):
    now = datetime.now(timezone(-timedelta(hours=5, minutes=30)))
    lines = [(now - timedelta(minutes=minutes)).strftime(form) for minutes in (20, 5)]
    assert newer_than(lines, time.time() - 600, "-0530") == lines[1:]


def test_a_logs_command_is_told_the_lines_and_its_failure_is_reported(here):
    def service(command):
        return FILES.replace('"true" }', f'"true", logs = "{command}" }}').partition("logs = [")[0]

    project = here(service("seq 100 | tail -n {{lines}} >&2"))
    assert texts(project, "--lines", "2") == ["99", "100"]
    reply = here(service("echo no docker; exit 1")).call("services", "logs", "api")
    assert reply.code == 1
    assert "no docker" in reply.error["message"]


@pytest.mark.parametrize("program", ["api", "api:*"])
def test_a_log_that_supervisorctl_cannot_carry_is_read_from_its_file(here, supervisors, program):
    daemon = supervisors.start("here", api="sleep 600")
    project = here(
        '[services.api]\nrole = "web"\n'
        f'manager = {{ kind = "supervisor", program = "{program}", config = "{daemon.config}" }}'
    )
    project.write("supervisor/__init__.py", "open('ran', 'w')")
    supervisors.eventually(lambda: daemon.pid("api"))
    daemon.config.with_name("api.log").write_bytes(b"\x1b[31mred\n\xff\n")
    assert texts(project) == ["\x1b[31mred", "\ufffd"]
    assert not (project.root / "ran").exists()


@pytest.mark.parametrize("pattern", ["(a{1,1000}){1,1000}b", "((a{99}){99}){99}", "a" + "+" * 40])
def test_a_pattern_that_would_fill_the_memory_is_refused(here, pattern):
    reply = here(FILES).call("services", "logs", "api", "--grep", pattern)
    assert (reply.code, reply.error["code"]) == (2, "bad_pattern")


def test_a_search_ends_within_its_limits(here):
    project = here(FILES)
    project.write("log/a.log", f"{'a' * 1500}b\n" * 50 + "id 01234567-89ab-cdef\n")
    assert len(texts(project, "--grep", "[0-9a-f]{8}(-[0-9a-f]{4}){2}|x.{0,200}y")) == 1
    slow = r"^(a*)(a*)(a*)(a*)\4\3\2\1b\1$"
    assert project.call("services", "logs", "api", "--grep", slow, "--timeout", "1s").code == 5
