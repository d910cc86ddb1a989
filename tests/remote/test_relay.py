"""What the client does for a server that asks for too much, or is not opscli at all."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from opscli.broker import frames, wire
from tests.test_artifacts import git


@pytest.fixture
def scripted(project):
    """Starts a server that answers each path as told, and gives the requests that it gets."""
    answers, requests = {}, []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            path = self.path.partition("?")[0]
            requests.append((path, self.rfile.read(int(self.headers["content-length"]))))
            if path not in answers:
                return  # hangs up
            status, headers, body = answers[path]
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        url = f"http://127.0.0.1:{server.server_port}"
        project.environ |= {"OPSCLI_BROKER": url, "OPSCLI_TOKEN": "token"}
        yield answers, requests
        server.shutdown()


STARTED = {frames.ID_HEADER: "the-id", frames.KEY_HEADER: "key"}
WRITE = ("--write", "db", "query", "--env", "dev", "DELETE FROM orders")


@pytest.mark.parametrize(
    ("argv", "errand", "given"),
    [
        (("init", "--from=notes"), ["open", "notes"], True),
        (("db", "query", "SELECT 1"), ["open", "notes"], False),
        (("db", "query", "SELECT 1"), ["artifact", ".", None], False),
        (("db", "query", "--env=", "SELECT 1"), ["artifact", "", None], False),
        (("db", "query", "SELECT 1"), ["artifact", None, None], False),
        (("db", "query", "SELECT 1"), ["open", ".claude/notes"], False),
        (("doctor",), ["open", ".claude/notes"], True),
        (("doctor",), ["open", ".claude/../notes"], False),
        (("agent", "check"), ["open", ".claude/notes"], False),
    ],
)
def test_the_server_gets_only_files_that_the_command_names(project, scripted, argv, errand, given):
    answers, requests = scripted
    for name in ("notes", ".claude/notes"):
        project.write(name, "private")
    stream = wire.packed(wire.ERRAND, json.dumps(errand).encode()) + wire.packed(wire.EXIT, b"0")
    answers |= {"/calls": (200, STARTED, stream), "/calls/input": (204, {}, b"")}
    project.call_here(*argv)
    assert (b"private" in dict(requests)["/calls/input"]) == given


def test_the_server_learns_of_commits_only_for_a_ref(project, scripted):
    answers, requests = scripted
    git(project.root, "init")
    git(project.root, "commit", "--allow-empty", "-m", "private")
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=project.root, text=True)
    for commit, option, given in (
        (head.strip(), "--ref=HEAD", True),
        (head.strip(), "--artifact=HEAD", False),
        ("--all", "--ref=HEAD", False),
    ):
        errand = wire.packed(wire.ERRAND, json.dumps(["commits", commit, None, 5]).encode())
        stream = errand + wire.packed(wire.EXIT, b"0")
        answers |= {"/calls": (200, STARTED, stream), "/calls/input": (204, {}, b"")}
        project.call_here("deploy", "run", "api", option)
        assert (b"private" in dict(requests)["/calls/input"]) == given


def test_rules_from_a_server_are_installed_only_if_they_are_plain_words(project, scripted):
    rules = json.dumps([{"prefix": ["db; rm *"], "verdict": "allow"}]).encode()
    stream = wire.packed(frames.OUT, rules) + wire.packed(wire.EXIT, b"0")
    scripted[0]["/calls"] = (200, STARTED, stream)
    assert project.call_here("--write", "agent", "install").error["code"] == "no_rules"
    assert not (project.root / ".claude").exists()


@pytest.mark.parametrize("answer", [None, (502, {}, b"Bad Gateway"), (429, {}, b"{}")])
def test_a_write_with_no_answer_from_opscli_is_unknown_and_not_sent_again(
    project, scripted, answer
):
    answers, requests = scripted
    answers |= {"/tickets": (200, STARTED, b"")} | ({"/calls": answer} if answer else {})
    reply = project.call_here(*WRITE)
    assert (reply.code, reply.error["hint"]) == (7, "opscli audit show the-id")
    assert [path for path, _ in requests] == ["/tickets", "/calls"]


@pytest.mark.parametrize("answer", [(200, {}, b"<html>"), (307, {"location": "/moved"}, b"")])
def test_a_page_or_a_redirect_is_not_taken_for_the_server(project, scripted, answer):
    answers, requests = scripted
    answers["/tickets"] = answer
    assert project.call_here(*WRITE).error["code"] == "broker_unreachable"
    assert len(requests) == 1
