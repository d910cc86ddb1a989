"""Whatever lets `ssh HOST` in with keys lets opscli in."""

import shutil
import socket
import subprocess
import sys
import time

import pytest

from opscli import pool
from opscli.config.hosts import Destination, Host
from opscli.errors import BadCredentials, Invalid, Unreachable
from opscli.hosts.command import HostCommand
from opscli.hosts.fanout import fan_out
from opscli.hosts.shell import shell_for
from tests.support.ssh import keygen
from tests.support.waiting import eventually

WHO = HostCommand(effect="read", script='printf %s "$TEST_HOST"')


@pytest.fixture
def reach(open_shell):
    """One whole call, which gives the name of the host that answered."""

    def call(name="web", destination=None):
        shell = open_shell(name)
        with shell.access.resources.closing:
            if destination:
                shell = shell_for(shell.access, Host(name="other", ssh=destination))
            return shell.run(WHO).stdout

    return call


@pytest.fixture
def agent(ssh, project):
    address = ssh.folder / "agent"
    with subprocess.Popen(["ssh-agent", "-D", "-a", address], stdout=subprocess.DEVNULL) as process:
        eventually(address.exists)
        project.environ["SSH_AUTH_SOCK"] = str(address)
        yield lambda *words: subprocess.run(
            ["ssh-add", "-q", *words], env=project.environ, check=True
        )
        process.terminate()


@pytest.fixture
def keeping(monkeypatch):
    monkeypatch.setattr(pool._keeping, "is_set", lambda: True)
    yield
    pool.close_idle()


@pytest.mark.parametrize(
    "text", ["-oProxyCommand=x", "a b", "a;b", "$(x)@h", "h:0", "h:99999", "@h"]
)
def test_a_destination_cannot_be_an_option_or_shell_text(text):
    with pytest.raises(ValueError, match="not an SSH alias"):
        Destination.parse(text)


def test_include_match_and_a_written_user_and_port(ssh, reach):
    web = ssh.host("web")
    (ssh.folder / "more.conf").write_text(
        "Match originalhost alias exec false\n  Port 1\n"
        f"Match originalhost alias exec true\n  HostName 127.0.0.1\n  Port {web.port}\n"
    )
    ssh.configure(f"Include {ssh.folder}/*.conf")
    assert reach(destination="alias") == "web"
    assert reach(destination=f"{ssh.user}@127.0.0.1:{web.port}") == "web"


def test_a_broken_configuration_is_reported_with_its_line(ssh, reach):
    ssh.host("web")
    ssh.configure("Nonsense yes")
    with pytest.raises(Invalid, match="line 1"):
        reach()


def test_hosts_behind_a_jump_host_share_one_connection_to_it(ssh, open_shell):
    gate = ssh.host("gate")
    names = [ssh.host(f"web{number}", jump=gate).name for number in range(3)]
    access = open_shell("gate").access
    ended = fan_out(names, lambda name: shell_for(access, access.env.hosts[name]).run(WHO).stdout)
    assert [each.unwrap() for each in ended] == names
    assert gate.logins == 1
    access.resources.closing.close()
    eventually(lambda: not gate.connection_processes())


def test_a_chain_of_jumps_and_a_loop(ssh, reach):
    first, second, _ = ssh.host("first"), ssh.host("second"), ssh.host("web")
    ssh.configure(f"Host web\n  ProxyJump first,{ssh.user}@127.0.0.1:{second.port}")
    assert (reach(), first.logins, second.logins) == ("web", 1, 1)
    ssh.configure("Host web\n  ProxyJump first\nHost first\n  ProxyJump web")
    with pytest.raises(Invalid, match="loops"):
        reach()


def test_a_failure_at_the_jump_host_names_it(ssh, reach):
    gate = ssh.host("gate")
    ssh.host("web", jump=gate).stop()
    with pytest.raises(Unreachable, match=r"Cannot reach web.*seen from gate"):
        reach()
    ssh.known_hosts.write_text("")
    with pytest.raises(BadCredentials, match=r"web is behind gate. The host key of gate"):
        reach()


def test_proxy_commands(ssh, reach):
    gate, _ = ssh.host("gate"), ssh.host("web")
    ssh.configure(f"Host web\n  ProxyCommand ssh -F {ssh.config} -W %h:%p gate")
    assert (reach(), gate.logins) == ("web", 1)
    eventually(lambda: not gate.connection_processes())

    passing = (
        "from socket import *; s = create_connection(('%h', %p)); "
        "send_fds(socket(fileno=1), [b'0'], [s.fileno()])"
    )
    ssh.configure(f'ProxyUseFdpass yes\nProxyCommand {sys.executable} -c "{passing}"')
    assert reach() == "web"

    ssh.configure("ProxyCommand sh -c 'echo token expired >&2'")
    with pytest.raises(Unreachable, match="token expired"):
        reach()


@pytest.mark.parametrize("kind", ["rsa -b 2048", "ecdsa", "rsa -b 2048 -m PEM", "ecdsa -m PKCS8"])
def test_key_files_of_each_kind_with_tokens_in_their_path(kind, ssh, reach):
    ssh.host("web")
    ssh.authorized_keys.write_text(keygen(ssh.folder / "for 127.0.0.1", *kind.split()))
    ssh.configure(f'IdentityFile {ssh.key_file}\nIdentityFile "{ssh.folder}/for %h"')
    assert reach() == "web"


@pytest.mark.parametrize("kind", ["ed25519", "rsa", "ecdsa"])
def test_user_certificates_in_files_and_in_an_agent(kind, ssh, reach, agent):
    key, ca = ssh.folder / "user", ssh.folder / "ca"
    keygen(ca)
    keygen(key, kind)
    ssh.host("web", sshd=[f"TrustedUserCAKeys {ca}.pub"])
    subprocess.run(["ssh-keygen", "-qs", ca, "-I", "t", "-n", ssh.user, f"{key}.pub"], check=True)
    ssh.configure(f"IdentityFile {key}", identity=False)
    assert reach() == "web"
    agent(key)
    ssh.configure("IdentityFile /no/such", identity=False)
    assert reach() == "web"


def test_a_key_with_a_passphrase_needs_the_callers_agent(ssh, project, reach, agent):
    ssh.host("web")
    agent(ssh.key_file)
    subprocess.run(["ssh-keygen", "-qpf", ssh.key_file, "-N", "phrase", "-a", "1"], check=True)
    ssh.key_file.with_suffix(".pub").unlink()
    ssh.configure(f"IdentityFile {ssh.key_file}\nIdentitiesOnly yes", identity=False)
    assert reach() == "web"
    address = project.environ.pop("SSH_AUTH_SOCK")
    with pytest.raises(BadCredentials) as caught:
        reach()
    assert f"ssh-add {ssh.key_file}" in caught.value.hint
    ssh.configure(f"IdentityFile /no/such\nIdentityAgent {address}", identity=False)
    assert reach() == "web"
    ssh.configure(f"IdentityFile /no/such\nIdentityAgent {address}\nIdentitiesOnly yes")
    ssh.key_file.unlink()
    with pytest.raises(BadCredentials):
        reach()


def test_a_host_that_wants_two_keys(ssh, reach):
    ssh.host("web", sshd=["AuthenticationMethods publickey,publickey"])
    with ssh.authorized_keys.open("a") as keys:
        keys.write(keygen(ssh.folder / "second"))
    ssh.configure(f"IdentityFile {ssh.folder}/second")
    assert reach() == "web"


def test_a_hardened_host(ssh, reach):
    ssh.host("web", sshd=["KexAlgorithms curve25519-sha256", "Ciphers aes256-ctr"])
    assert reach() == "web"


def test_a_refused_login_is_tried_once_in_a_call(ssh, open_shell):
    web = ssh.host("web", sshd=["LogLevel VERBOSE"])
    ssh.authorized_keys.write_text("")
    shell = open_shell("web")
    ended = fan_out(range(5), lambda _: shell.run(WHO), parallel=1)
    assert {each.error.code for each in ended} == {"ssh_auth_failed"}
    assert web.log.read_text().count("Connection from") == 1


def test_a_connection_dropped_by_a_busy_sshd_is_retried(ssh, open_shell):
    web = ssh.host("web", sshd=["MaxStartups 1"])
    shell = open_shell("web")
    with socket.create_connection(("127.0.0.1", web.port)) as occupier:
        occupier.recv(1)

        def leave():
            eventually(lambda: "MaxStartups" in web.log.read_text())
            occupier.shutdown(socket.SHUT_RDWR)

        ended = fan_out([leave, lambda: shell.run(WHO).stdout], lambda work: work())
    assert ended[1].unwrap() == "web"


def test_a_kept_connection_is_reused_until_what_it_was_made_from_changes(ssh, reach, keeping):
    web = ssh.host("web", jump=ssh.host("gate"))
    ssh.host("other")
    ssh.configure(f"Include {ssh.folder}/conf.d/*")
    (ssh.folder / "conf.d").mkdir()
    assert (reach(), reach(), web.logins) == ("web", "web", 1)

    (added := ssh.folder / "conf.d/moved").write_text(f"Host web\n Port {ssh.hosts['other'].port}")
    assert reach() == "other"
    added.unlink()
    assert reach() == "web"

    known = ssh.known_hosts.read_text()
    ssh.known_hosts.write_text(f"{known}@revoked * {ssh.hosts['gate'].key}\n")
    with pytest.raises(BadCredentials, match="revoked"):
        reach()
    ssh.known_hosts.write_text(known)
    assert reach() == "web"
    ssh.key_file.unlink()
    with pytest.raises(BadCredentials, match="no key"):
        reach()


def test_a_kept_connection_goes_with_the_agents_key(ssh, reach, agent, keeping):
    ssh.host("web")
    ssh.configure("IdentityFile /no/such", identity=False)
    agent(ssh.key_file)
    assert reach() == "web"
    agent("-D")
    with pytest.raises(BadCredentials):
        reach()


def test_a_kept_connection_that_died_or_went_silent_is_replaced(ssh, reach, keeping):
    web = ssh.host("web")
    reach()
    web.drop()
    assert reach() == "web"
    web.freeze(listener=False)
    time.sleep(1.1)  # past the moment in which it is taken on trust
    assert (reach(), web.logins) == ("web", 3)


def test_ssh_is_asked_again_only_when_its_answer_could_differ(ssh, project, reach):
    ssh.host("web")
    other, asked, flag = ssh.host("other"), ssh.folder / "asked", ssh.folder / "flag"
    counting = f'#!/bin/sh\necho >> {asked}\nexec {shutil.which("ssh")} "$@"'
    project.write("bin/ssh", counting).chmod(0o755)
    project.environ["PATH"] = f"{project.root}/bin:{project.environ['PATH']}"
    assert (reach(), reach(), asked.read_text()) == ("web", "web", "\n")
    ssh.configure(f'Match exec "test -e {flag}"\n  Port {other.port}')
    assert reach() == "web"
    flag.touch()
    assert reach() == "other"
