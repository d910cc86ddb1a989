import hashlib
import os
import random
import shutil
import signal
import socket
import subprocess
import threading

import pytest

from opscli.errors import Invalid, LimitReached, OutcomeUnknown, Refused, Unreachable
from opscli.hosts.command import HostCommand
from opscli.hosts.deadline import Deadline
from opscli.hosts.fanout import fan_out
from tests.support.waiting import eventually

AWKWARD = ["", "a b", "it's", '"', "\\", "\\n", "a\nb\n", "$HOME", "`id`", "!!", "-n", "*", "éāĈ😀"]


def read(script, *argv, **more):
    return HostCommand(effect="read", script=script, argv=tuple(map(str, argv)), **more)


def write(script, *argv, **more):
    return HostCommand(effect="write", script=script, argv=tuple(map(str, argv)), **more)


def running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


@pytest.fixture(params=["local", "web"])
def name(request, ssh):
    if request.param == "web":
        ssh.host("web")
    return request.param


def test_arguments_variables_stdin_and_folder_arrive_as_given(name, open_shell, tmp_path):
    shell, chance = open_shell(name), random.Random(1)
    words = AWKWARD + ["".join(map(chr, chance.sample(range(1, 400), 30))) for _ in range(40)]
    printed = shell.run(HostCommand(effect="read", argv=("printf", "%s\\0", *words)))
    assert printed.stdout.split("\0")[:-1] == words

    (folder := tmp_path / "a 'b").mkdir()
    script = 'cat; echo "$V"; pwd; printf oops >&2; exit 3'
    output = shell.run(read(script, stdin=b"-%s\0\\\n", variables={"V": "$x y"}, cwd=str(folder)))
    assert (output.status, output.stderr) == (3, "oops")
    assert output.stdout == f"-%s\0\\\n$x y\n{folder}\n"


@pytest.mark.parametrize("login", ["tcsh", "fish", "zsh", "busybox ash"])
def test_any_login_shell_works_and_its_greeting_is_dropped(login, ssh, open_shell):
    assert shutil.which(login.split()[0]), f"{login} is not installed"
    ssh.host("web", sshd=[f'ForceCommand echo hi; exec {login} -c "$SSH_ORIGINAL_COMMAND"'])
    output = open_shell("web").run(HostCommand(effect="read", argv=("printf", "%s|", *AWKWARD)))
    assert (output.stdout, output.stderr) == ("|".join(AWKWARD) + "|", "")


def test_an_account_with_no_shell_is_reported_in_its_own_words(ssh, open_shell):
    ssh.host("web", sshd=["ForceCommand echo This account is not available."])
    with pytest.raises(Unreachable, match="This account is not available"):
        open_shell("web").run(read("true"))


def test_a_missing_folder_or_program_runs_nothing(name, open_shell):
    shell = open_shell(name)
    lost = shell.run(read("echo ran", cwd="/no/such"))
    assert (lost.status, lost.stdout) == (126, "")
    assert shell.run(HostCommand(effect="read", argv=("no-such-program",))).status == 127
    with pytest.raises(Invalid):
        shell.run(read("true", "a\0b"))


def test_a_write_command_needs_write_access(name, open_shell, tmp_path):
    with pytest.raises(Refused):
        open_shell(name).run(write('touch "$1"', tmp_path / "made"))
    assert not (tmp_path / "made").exists()


def test_a_separate_account_refuses_local_hosts(open_shell):
    with pytest.raises(Refused, match="broker's own account"):
        open_shell("local", separate_account=True)


def test_both_streams_are_drained_and_capped(name, open_shell):
    shell, flood = open_shell(name), "seq 500000; seq 500000 >&2"
    head = shell.run(read(flood), max_bytes=6)
    assert (head.status, head.stdout, head.stderr, head.truncated) == (0, *["1\n2\n3\n"] * 2, True)
    assert shell.run(read(flood, keep="tail"), max_bytes=7).stdout == "500000\n"
    assert not shell.run(read("printf 123456"), max_bytes=6).truncated
    assert shell.run(read("yes"), 60, max_bytes=4, stop_when_full=True).stdout == "y\ny\n"


@pytest.mark.parametrize("kind", [read, write])
def test_a_timed_out_command_is_killed_with_its_children(name, kind, open_shell):
    shell = open_shell(name, write=True)
    shell.run(read("true"))
    script = "trap '' TERM HUP; sleep 300 & echo $!; timeout 300 sleep 300 & echo $! $$; wait"
    with pytest.raises(LimitReached if kind is read else OutcomeUnknown) as caught:
        shell.run(kind(script), 0.7)
    pids = caught.value.details["output"].split()
    assert len(pids) == 3
    eventually(lambda: not any(map(running, pids)))


def test_a_timed_out_read_can_give_its_output_so_far(open_shell):
    output = open_shell("local").run(read("echo first; sleep 60"), 0.5, partial=True)
    assert (output.status, output.stdout, output.truncated) == (124, "first\n", True)


def test_a_daemon_survives_its_command_and_does_not_hold_the_call(name, open_shell):
    shell = open_shell(name, write=True)
    pid = int(shell.run(write("sleep 60 & echo $!"), 20).stdout)
    shell.access.resources.closing.close()
    open_shell(name).run(read("sleep 0.2"))
    assert running(pid)
    os.kill(pid, signal.SIGKILL)


def test_a_stream_is_uploaded_whole(name, open_shell, tmp_path):
    chunk = random.Random(2).randbytes(1 << 20)
    shell = open_shell(name, write=True)
    assert shell.run(write('cat > "$1"', tmp_path / "up", stdin=iter([chunk] * 20)), 60).ok
    assert hashlib.md5((tmp_path / "up").read_bytes()).digest() == hashlib.md5(chunk * 20).digest()
    assert shell.run(write("exit 4", stdin=iter(lambda: chunk, None)), 60).status == 4


def test_a_stream_that_fails_fails_the_command(name, open_shell):
    def chunks():
        yield b"half"
        raise Invalid("changed", "The artifact changed.", "")

    with pytest.raises(Invalid, match="artifact"):
        open_shell(name, write=True).run(write("cat", stdin=chunks()))


def test_a_write_that_loses_its_connection_is_unknown_and_runs_on(ssh, open_shell, tmp_path):
    web = ssh.host("web")
    shell, began, done = open_shell("web", write=True), tmp_path / "began", tmp_path / "done"
    threading.Thread(target=lambda: (eventually(began.exists), web.drop(), done.touch())).start()
    script = 'echo >> "$1"; until [ -e "$2" ]; do sleep 0.05; done; sleep 0.3; echo end > "$2"'
    with pytest.raises(OutcomeUnknown) as caught:
        shell.run(write(script, began, done))
    assert caught.value.code == "connection_lost"
    eventually(lambda: done.exists() and done.read_text() == "end\n")
    assert began.read_text() == "\n"
    assert shell.run(read("echo back")).stdout == "back\n"


def test_a_write_that_never_started_is_not_unknown(ssh, open_shell, tmp_path):
    web = ssh.host("web")
    shell = open_shell("web", write=True)
    shell.run(read("true"))
    web.freeze()
    with pytest.raises(Unreachable):
        shell.run(write('touch "$1"', tmp_path / "made"), 0.5)
    web.thaw()
    shell.run(read("sleep 0.2"))
    assert not (tmp_path / "made").exists()
    web.stop()
    with pytest.raises(Unreachable, match="refused"):
        shell.run(write("true"))


def test_a_read_dies_with_its_connection(ssh, open_shell, tmp_path):
    web, pid = ssh.host("web"), tmp_path / "pid"
    shell = open_shell("web")
    threading.Thread(target=lambda: (eventually(pid.exists), web.drop())).start()
    with pytest.raises(Unreachable):
        shell.run(read('echo $$ > "$1"; sleep 300', pid))
    eventually(lambda: not running(pid.read_text().strip()))


@pytest.mark.parametrize("interval", ["ServerAliveInterval 1", "BatchMode yes"])
def test_a_silent_peer_is_noticed_long_before_the_deadline(interval, ssh, open_shell, tmp_path):
    web, began = ssh.host("web"), tmp_path / "began"
    ssh.configure(f"{interval}\nServerAliveCountMax 1")
    shell = open_shell("web", write=True)
    assert shell.run(read("sleep 2.5")).ok  # quiet is not silent
    threading.Thread(target=lambda: (eventually(began.exists), web.freeze())).start()
    with pytest.raises(OutcomeUnknown) as caught:
        shell.run(write('touch "$1"; sleep 3', began), 60)
    assert caught.value.code == "connection_lost"


def test_a_host_that_never_greets_is_unreachable(ssh, open_shell):
    ssh.host("web").freeze()
    with pytest.raises(Unreachable, match=r"no answer within 0.3s"):
        open_shell("web").run(read("true"), 0.3)


@pytest.mark.parametrize("most", [10, 2])
def test_more_commands_than_sessions_share_one_connection(most, ssh, open_shell):
    web = ssh.host("web", sshd=[f"MaxSessions {most}"])
    shell = open_shell("web")
    ended = fan_out(range(30), lambda number: shell.run(read('echo "$1"', number), 60).stdout)
    assert [each.unwrap() for each in ended] == [f"{number}\n" for number in range(30)]
    assert web.logins == 1


def test_hung_commands_do_not_starve_the_rest(ssh, open_shell):
    ssh.host("web")
    shell = open_shell("web")
    ended = fan_out(["sleep 60"] * 12 + ["true"] * 12, lambda text: shell.run(read(text), 4))
    assert [bool(each.value) for each in ended] == [False] * 12 + [True] * 12


def test_a_tcp_stream_opens_from_the_host(name, open_shell):
    shell = open_shell(name)
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        with shell.connect("127.0.0.1", port) as near, server.accept()[0] as far:
            near.sendall(b"ping")
            assert far.recv(4) == b"ping"
            far.sendall(b"pong")
            far.close()
            assert near.makefile("rb").read() == b"pong"
    with pytest.raises(Unreachable) as caught:
        shell.connect("127.0.0.1", port)
    assert caught.value.code == "connect_failed"


def without_forwarding(ssh, *tools):
    """A host whose PATH has only BusyBox's basics and `tools`."""
    folder = ssh.folder / "bin"
    folder.mkdir()
    for tool in ("sh", "dd", "grep", "true", *tools):
        (folder / tool).symlink_to(shutil.which("bash" if tool == "bash" else "busybox"))
    forced = f'ForceCommand PATH={folder} /bin/sh -c "$SSH_ORIGINAL_COMMAND"'
    return ssh.host("web", sshd=["AllowTcpForwarding no", forced])


@pytest.mark.parametrize("tool", ["bash", "nc"])
def test_without_forwarding_the_shell_carries_the_stream(ssh, open_shell, tool):
    without_forwarding(ssh, tool)
    shell, every_byte = open_shell("web"), bytes(range(256))
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        for closing_end in ("far", "near") * 6:  # more than sshd's ten sessions
            near = shell.connect("127.0.0.1", port)
            if tool == "nc":
                server.accept()[0].close()  # it tries the port first
            with near, server.accept()[0] as far:
                far.settimeout(20)
                far.sendall(b"speaks first")
                near.sendall(every_byte)
                assert far.recv(256, socket.MSG_WAITALL) == every_byte
                assert near.recv(100) == b"speaks first"
                closed, left = (far, near) if closing_end == "far" else (near, far)
                closed.close()
                assert left.recv(1) == b""
    with pytest.raises(Unreachable, match="refused") as caught:
        shell.connect("127.0.0.1", port)
    assert caught.value.code == "connect_failed"


def test_a_piped_connect_that_hangs_does_not_stay_on_the_host(ssh, open_shell, supervisors):
    without_forwarding(ssh, "bash")
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server:
        address, port = server.getsockname()
        with socket.create_connection((address, port)):  # fills the backlog
            with pytest.raises(LimitReached):
                open_shell("web").connect(address, port, 2)
            pgrep = ["pgrep", "-f", f"{address} {port} opscli"]
            supervisors.eventually(lambda: subprocess.run(pgrep, capture_output=True).returncode)


def test_a_slow_login_shell_is_not_blamed_on_the_address(ssh, open_shell):
    web = ssh.host("web", sshd=["AllowTcpForwarding no", "ForceCommand cat >/dev/null"])
    shell = open_shell("web")
    shell.reach(Deadline(20))
    with pytest.raises(LimitReached) as caught:
        shell.connect("127.0.0.1", web.port, 2)
    assert caught.value.code == "no_session"


def test_a_host_with_no_way_to_connect_is_told_from_a_closed_port(ssh, open_shell):
    web = without_forwarding(ssh)
    with pytest.raises(Unreachable, match="neither bash nor nc") as caught:
        open_shell("web").connect("127.0.0.1", web.port)
    assert caught.value.code == "forwarding_refused"


def test_streams_refused_at_once_each_get_their_own_reason(ssh, open_shell, supervisors):
    closed = supervisors.free_port()
    web = ssh.host("web", sshd=[f"PermitOpen 127.0.0.1:{closed}"])
    link = open_shell("web").forwarder(Deadline(20))
    ended = fan_out(
        [closed, web.port] * 40, lambda port: link.connect("127.0.0.1", port, Deadline(20))
    )
    assert [each.error.code for each in ended] == ["connect_failed", "forwarding_refused"] * 40


def test_a_packet_overtaken_by_its_channels_close_spares_the_connection(ssh, open_shell):
    host = ssh.host("web1")
    shell = open_shell("web1")
    channel = shell._link(Deadline(30)).channel_to("127.0.0.1", host.port, Deadline(30))
    # As when a thread has built its packet, and another closes the channel before it is sent.
    late = channel._send_eof()
    channel.close()
    assert shell.run(read("true")).ok
    channel.transport._send_user_message(late)
    assert shell.run(read("echo still here")).stdout == "still here\n"
    assert host.logins == 1


def test_a_command_that_lists_processes_does_not_end_its_own_output(open_shell):
    output = open_shell("local").run(
        read("ps -ww -o args= -p $PPID -p $(ps -o sid= -p $$); echo end")
    )
    assert "opscli_line" in output.stdout
    assert output.stdout.endswith("end\n")


def test_a_shell_hands_out_nothing_that_can_start_a_command(open_shell):
    shell = open_shell("local")
    offered = {name for name in dir(shell) if not name.startswith("_")}
    assert offered == {"access", "host", "declared", "run", "connect", "reach", "forwarder"}
    assert shell.reach(Deadline(5)) is None
    assert not hasattr(shell.forwarder(Deadline(5)), "start")
