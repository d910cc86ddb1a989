"""The helper's life: how it starts, whom it serves, and how it ends."""

import fcntl
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from opscli import pool
from opscli.broker import address, launch, resident, wire
from tests.support.broker import OPSCLI, ask, copy_package, is_alive
from tests.support.waiting import eventually, readable

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def test_status_and_stop_do_not_start_it_and_stop_leaves_nothing(project, new_helper):
    assert project.run("broker", "status").data["running"] is False
    assert project.run("--write", "broker", "stop").data == {"stopped": False}
    assert not list(new_helper.folder.iterdir())
    new_helper.start(project.environ)
    project.run("--version")
    status = project.run("broker", "status").data
    assert (status["running"], status["calls"], len(status["workers"])) == (True, 1, 1)
    assert project.run("broker", "stop").code == 3
    assert project.run("--write", "broker", "stop").data["stopped"] is True
    assert not list(new_helper.folder.iterdir())
    eventually(lambda: not is_alive(status["pid"]) and not is_alive(status["workers"][0]["pid"]))


def test_off_starts_nothing(project, new_helper):
    project.environ["OPSCLI_BROKER"] = "off"
    assert project.run("--version").code == 0
    assert not new_helper.folder.exists()


def test_a_call_does_not_wait_for_a_helper_that_is_loading(project, new_helper):
    path = address.helper_socket({k.encode(): v.encode() for k, v in project.environ.items()})
    with open(launch.lock_of(path), "w") as loading:
        fcntl.flock(loading, fcntl.LOCK_EX)
        assert project.run("--version").code == 0
    assert not new_helper.sockets()


@linux_only
def test_racing_first_calls_start_one_helper_that_keeps_nothing_of_theirs(project, new_helper):
    reader, writer = os.pipe()
    environ = project.environ | {"DB_PASSWORD": "first-callers-secret"}
    racers = [
        subprocess.Popen(
            [OPSCLI, "--version"], env=environ, stdout=writer, stderr=writer, pass_fds=[writer]
        )
        for _ in range(6)
    ]
    os.close(writer)
    assert [each.wait(90) for each in racers] == [0] * 6
    pid = new_helper.start(project.environ)["pid"]
    os.read(reader, 10_000)
    assert readable(reader, seconds=30)
    assert os.read(reader, 1) == b""
    listed = subprocess.run(["ps", "axww", "-o", "args="], capture_output=True, text=True).stdout
    assert listed.count(str(new_helper.folder)) == 1 + len(new_helper.workers())
    assert b"secret" not in Path(f"/proc/{pid}/environ").read_bytes()
    project.run("--version")
    assert {os.readlink(f"/proc/{each}/cwd") for each in (pid, *new_helper.workers())} == {"/"}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGSTOP])
def test_a_dead_or_hung_helper_is_replaced(project, new_helper, number):
    old = new_helper.start(project.environ)["pid"]
    project.run("--version")
    (worker,) = new_helper.workers()
    (new_helper.folder / "of-a-killed-helper.lock").touch()
    os.kill(old, number)
    try:
        assert project.run("--version").code == 0
    finally:
        if number == signal.SIGSTOP:
            os.kill(old, signal.SIGCONT)
    eventually(lambda: not is_alive(old) and not is_alive(worker))
    assert new_helper.start(project.environ)["pid"] != old
    assert len(list(new_helper.folder.iterdir())) == 2


@pytest.mark.parametrize("engine", ["sqlite"])
def test_a_running_call_outlives_a_stop(project, database, new_helper):
    project.configure(database.inventory())
    pid = new_helper.start(project.environ)["pid"]
    call = subprocess.Popen(
        [OPSCLI, "db", "query", "-"],
        cwd=project.root,
        env=project.environ,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    eventually(lambda: new_helper.workers(busy=True))
    assert project.run("--write", "broker", "stop").data["finishing"] == 1
    assert b"[[4]]" in call.communicate(b"SELECT 4")[0]
    eventually(lambda: not is_alive(pid))


@pytest.mark.parametrize("engine", ["postgresql"])
def test_idle_connections_close_and_then_the_helper_exits(project, database, new_helper, tmp_path):
    assert pool.IDLE_SECONDS * 10 / 9 < 60
    assert resident.HELPER_IDLE_SECONDS < 15 * 60
    (tmp_path / "sitecustomize.py").write_text(
        "import opscli.pool, opscli.broker.resident\n"
        "opscli.pool.IDLE_SECONDS, opscli.broker.resident.HELPER_IDLE_SECONDS = 1.5, 5\n"
    )
    project.environ["PYTHONPATH"] = f"{tmp_path}:{Path(address.PACKAGE).parent}"
    project.configure(database.inventory())
    pid = new_helper.start(project.environ)["pid"]
    ((session,),) = project.run("db", "query", "SELECT pg_backend_pid()").data["rows"]
    kept = f"SELECT count(*) FROM pg_stat_activity WHERE pid = {session}"
    assert database.value(kept) == 1
    eventually(lambda: not database.value(kept))
    assert new_helper.workers()
    eventually(lambda: not is_alive(pid))
    assert not list(new_helper.folder.iterdir())


def test_an_unsafe_or_overlong_runtime_folder_is_passed_over(new_helper):
    base = new_helper.folder.parent
    (spare := base / "spare").mkdir()

    def chosen(runtime):
        path = address.helper_socket({b"XDG_RUNTIME_DIR": bytes(runtime), b"TMPDIR": bytes(spare)})
        return Path(path).parent.parent

    assert chosen(base) == base
    (deep := base / ("x" * 100)).mkdir()
    assert chosen(deep) == chosen(base / "absent") == spare
    new_helper.folder.chmod(0o777)
    assert chosen(base) == spare
    new_helper.folder.rmdir()
    new_helper.folder.symlink_to(spare / new_helper.folder.name)
    assert chosen(base) == spare


@linux_only
def test_a_confined_process_does_not_find_the_helper_outside(project, helper):
    def chosen(*prefix, **variables):
        show = "import os, opscli.broker.address as a; print(a.helper_socket(os.environb), end='')"
        command = [*prefix, sys.executable, "-c", show]
        return Path(subprocess.check_output(command, env=project.environ | variables, text=True))

    assert chosen().exists()
    assert not chosen("setpriv", "--no-new-privs").exists()
    assert not chosen(CODEX_SANDBOX="seatbelt").exists()


@pytest.fixture
def two_helpers(project, new_helper):
    """Their pids by socket. Neither has the settings of `project`."""
    for variables in ({"LC_TIME": "POSIX"}, {"TZ": "Asia/Tokyo"}):
        subprocess.run([OPSCLI, "--version"], env=project.environ | variables, capture_output=True)
    eventually(lambda: len(new_helper.sockets()) == 2, 90)
    return {str(each): ask(each)["pid"] for each in new_helper.sockets()}


def test_status_and_stop_reach_helpers_with_other_settings(project, new_helper, two_helpers):
    status = project.run("broker", "status").data
    assert status["running"] is True
    assert {each["socket"]: each["pid"] for each in (status, *status["others"])} == two_helpers
    stop = project.run("--write", "broker", "stop").data
    assert stop["stopped"] is True
    assert {stop["pid"], *stop["others"]} == set(two_helpers.values())
    assert not list(new_helper.folder.iterdir())
    eventually(lambda: not any(map(is_alive, two_helpers.values())))


def test_a_hung_helper_is_named_and_does_not_keep_the_others_running(project, two_helpers):
    (path, hung), (_, well) = two_helpers.items()
    os.kill(hung, signal.SIGSTOP)
    try:
        reply = project.run("--write", "broker", "stop", "--timeout", "2s")
    finally:
        os.kill(hung, signal.SIGCONT)
    assert (reply.code, reply.data["pid"]) == (6, well)
    assert path in reply.error["message"]
    eventually(lambda: not is_alive(well))


def test_serve_tells_systemd_once_it_can_be_called(project, new_helper):
    project.configure('project = "shop"')
    path, notices = (str(new_helper.folder.with_name(name)) for name in ("broker", "notices"))
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(notices)
        systemd.settimeout(60)
        project.environ["NOTIFY_SOCKET"] = notices
        server = project.start("--write", "broker", "serve", "--socket", path)
        try:
            assert systemd.recv(100) == b"READY=1"
            project.environ["OPSCLI_BROKER"] = path
            assert project.run("broker", "status").data["mode"] == "separate"
        finally:
            server.terminate()
            server.communicate(timeout=60)


def message(kind, body):
    return kind + len(body).to_bytes(4) + body


HELLO = message(wire.CALL, wire.VERSION + b"\0x")


@pytest.mark.parametrize(
    ("hello", "request_", "streams", "reason"),
    [
        (b"GET / HTTP/1.1\r\n\r\n", b"", 0, wire.MALFORMED),
        (HELLO[:7], b"", 0, wire.MALFORMED),
        (message(b"?", wire.VERSION + b"\0"), b"", 0, wire.MALFORMED),
        (message(wire.CALL, b"opscli-broker 0\0"), b"", 0, wire.OTHER_VERSION),
        (HELLO, wire.REQUEST + (wire.LARGEST + 1).to_bytes(4), 3, wire.MALFORMED),
        (HELLO, message(wire.REQUEST, b"/\x000\x000"), 0, wire.MALFORMED),
        (HELLO, message(wire.REQUEST, b"/\x000\x000"), 40, wire.MALFORMED),
        (HELLO, message(wire.REQUEST, b"/\x000\x009\x00db"), 3, wire.MALFORMED),
        (HELLO, message(wire.REQUEST, b"\xff"), 3, wire.MALFORMED),
    ],
)
def test_a_bad_message_is_declined_and_its_descriptors_closed(
    project, helper, hello, request_, streams, reason
):
    pid = helper.status()["pid"]
    reader, writer = os.pipe()
    with socket.socket(socket.AF_UNIX) as peer:
        peer.settimeout(30)
        peer.connect(str(helper.sockets()[0]))
        peer.sendall(hello)
        if request_:
            assert wire.receive(peer)[0] == wire.READY
            socket.send_fds(peer, [request_], [writer] * streams)
        assert wire.receive(peer) == (wire.DECLINED, [reason], [])
    os.close(writer)
    assert readable(reader, seconds=30)
    assert project.run("--version").code == 0
    assert helper.status()["pid"] == pid


def test_an_outdated_helper_makes_room_before_its_caller_hears(project, new_helper, tmp_path):
    package = copy_package(tmp_path / "installed")
    project.environ["PYTHONPATH"] = str(package.parent)
    pid = new_helper.start(project.environ)["pid"]
    (path,) = map(str, new_helper.sockets())
    (package / "__init__.py").touch()
    with socket.socket(socket.AF_UNIX) as peer, open(os.devnull) as nothing:
        peer.settimeout(30)
        peer.connect(path)
        peer.sendall(HELLO)
        assert wire.receive(peer)[0] == wire.READY
        os.kill(pid, signal.SIGSTOP)
        try:
            wire.send(peer, wire.REQUEST, b"/", b"0", b"0", descriptors=(nothing.fileno(),) * 3)
            assert not readable(peer, seconds=0.5)
        finally:
            os.kill(pid, signal.SIGCONT)
        assert wire.receive(peer) == (wire.DECLINED, [wire.STALE], [])
    assert not launch.is_locked(path)
