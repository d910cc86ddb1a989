"""Each verdict is checked against the expected one and against `ssh` itself."""

import subprocess

import pytest

from opscli.errors import BadCredentials
from opscli.hosts.command import HostCommand
from tests.support.ssh import keygen

TRUE = HostCommand(effect="read", argv=("true",))


def verdict(ssh, open_shell):
    shell = open_shell("web")
    logins = ssh.hosts["web"].logins
    try:
        shell.run(TRUE)
        ours = "ok"
    except BadCredentials as error:
        ours = error.code.split("_")[-1]
        assert ssh.hosts["web"].logins == logins
    shell.access.resources.closing.close()
    theirs = ssh.openssh("web")
    assert (ours == "ok") == (theirs.returncode == 0), (ours, theirs.stderr)
    return ours


def sign(ssh, options, kind="ed25519", key=None):
    web, authority = ssh.hosts["web"], keygen(ssh.folder / "ca", kind)
    key = key or web.key_file
    signing = ["ssh-keygen", "-q", "-s", ssh.folder / "ca", "-I", "test", *options.split()]
    subprocess.run([*signing, f"{key}.pub"], check=True)
    web.stop()
    web.start(f"HostCertificate {key}-cert.pub", f"HostKey {key}")
    return authority


LINES = {
    "{at} {key}": "ok",
    "": "unknown",
    "{at} {other}": "changed",
    "{at} {other}\n{at} {key}": "ok",
    "# note\n\nnonsense\n{at} ssh-ed25519 !!\n  a,{at},b\t{key} comment\r\n": "ok",
    "[127.0.0.?]:* {key}": "ok",
    "*,!{at},!127.0.0.1 {key}": "unknown",
    "127.0.0.1 {key}": "ok",
    "127.0.0.1 {other}": "unknown",
    "127.0.0.1 {key}\n{at} {other}": "changed",
    "[127.0.0.1]:1 {key}": "unknown",
    "web {key}": "unknown",
    "{at} {key}\n@revoked * {key}": "revoked",
    "127.0.0.1 {key}\n@revoked 127.0.0.1 {key}": "revoked",
    "{at} {key}\n@revoked elsewhere {key}\n@revoked * {other}": "ok",
    "@cert-authority * {other}\n{at} {key}": "ok",
    "@cert-authority * {key}": "unknown",
    "@unheard-of {at} {key}": "unknown",
}


def test_every_form_of_line(ssh, open_shell):
    web, other = ssh.host("web"), keygen(ssh.folder / "other")
    for lines, expected in LINES.items():
        text = lines.format(at=f"[127.0.0.1]:{web.port}", key=web.key, other=other)
        ssh.known_hosts.write_text(text + "\n")
        assert verdict(ssh, open_shell) == expected, lines


def test_hashed_names(ssh, open_shell):
    ssh.host("web")
    subprocess.run(["ssh-keygen", "-H", "-f", ssh.known_hosts], check=True, capture_output=True)
    assert verdict(ssh, open_shell) == "ok"


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_the_known_one_of_several_keys_is_asked_for(kind, ssh, open_shell):
    key = keygen(ssh.folder / "second", kind)
    web = ssh.host("web", sshd=[f"HostKey {ssh.folder}/second"])
    ssh.known_hosts.write_text(f"[127.0.0.1]:{web.port} {key}\n")
    assert verdict(ssh, open_shell) == "ok"
    ssh.configure("RequiredRSASize 4096")
    assert verdict(ssh, open_shell) == ("weak" if kind == "rsa" else "ok")


@pytest.mark.parametrize(
    ("options", "kind", "expected"),
    [
        ("-h -n 127.0.0.1", "ed25519", "ok"),
        ("-h -n 127.0.0.1", "ecdsa", "ok"),
        ("-h -n 127.0.0.1", "rsa", "ok"),
        ("-h -n 127.0.0.1 -t ssh-rsa", "rsa", "invalid"),
        ("-h -n web,elsewhere", "ed25519", "invalid"),
        ("-h -n 127.0.0.1 -V -2d:-1d", "ed25519", "invalid"),
        ("-h -n 127.0.0.1 -V +1d:+2d", "ed25519", "invalid"),
        ("-h -n 127.0.0.1 -O critical:odd=1", "ed25519", "invalid"),
        ("-n 127.0.0.1", "ed25519", "invalid"),
    ],
)
def test_host_certificates(options, kind, expected, ssh, open_shell):
    ssh.host("web")
    ssh.known_hosts.write_text(f"@cert-authority * {sign(ssh, options, kind)}\n")
    assert verdict(ssh, open_shell) == expected


def test_a_certificate_beside_other_lines(ssh, open_shell):
    web = ssh.host("web")
    ca, other = sign(ssh, "-h -n 127.0.0.1"), keygen(ssh.folder / "other")
    at = f"[127.0.0.1]:{web.port}"
    for lines, expected in {
        f"@cert-authority {at} {ca}": "ok",
        f"@cert-authority 127.0.0.1 {ca}": "ok",
        f"@cert-authority elsewhere {ca}": "unknown",
        f"@cert-authority * {other}": "unknown",
        f"{at} {ca}": "changed",
        f"{at} {web.key}": "ok",
        f"@cert-authority * {ca}\n{at} {other}": "ok",
        f"@cert-authority * {ca}\n@revoked * {ca}": "revoked",
        f"@cert-authority * {ca}\n@revoked * {web.key}": "revoked",
        f"{at} {web.key}\n@revoked * {ca}": "revoked",
    }.items():
        ssh.known_hosts.write_text(lines + "\n")
        assert verdict(ssh, open_shell) == expected, lines


def test_an_rsa_host_certificate(ssh, open_shell):
    ssh.host("web")
    keygen(ssh.folder / "rsa", "rsa")
    authority = sign(ssh, "-h -n 127.0.0.1", key=ssh.folder / "rsa")
    ssh.known_hosts.write_text(f"@cert-authority * {authority}\n")
    assert verdict(ssh, open_shell) == "ok"


def test_the_settings_that_bear_on_host_keys(ssh, open_shell):
    web, folder = ssh.host("web"), ssh.folder
    other = keygen(folder / "other")
    (folder / "with space").write_text(f"named {web.key}\n")
    (folder / "by-address").write_text(
        f"[localhost]:{web.port} {web.key}\n[127.0.0.1]:{web.port} {other}\n"
    )
    for name, key in (("krl", web.key_file), ("other-krl", folder / "other")):
        subprocess.run(["ssh-keygen", "-qkf", folder / name, f"{key}.pub"], check=True)
    by_name = f"HostName localhost\nUserKnownHostsFile {folder}/by-address"
    for settings, expected in {
        "HostKeyAlias named": "unknown",
        f'HostKeyAlias named\nUserKnownHostsFile /no/such "{folder}/with space"': "ok",
        f'HostKeyAlias named\nGlobalKnownHostsFile "{folder}/with space"': "ok",
        f"HostKeyAlias named\nKnownHostsCommand /bin/echo %H {web.key}": "ok",
        "KnownHostsCommand /bin/false": "uncheckable",
        f"RevokedHostKeys {web.key_file}.pub": "revoked",
        f"RevokedHostKeys {folder}/other.pub": "ok",
        f"RevokedHostKeys {folder}/krl": "revoked",
        f"RevokedHostKeys {folder}/other-krl": "ok",
        "RevokedHostKeys /no/such": "uncheckable",
        by_name: "ok",
    }.items():
        ssh.configure(settings)
        assert verdict(ssh, open_shell) == expected, settings
    ssh.configure(f"{by_name}\nCheckHostIP yes")  # which ssh waives for loopback
    with pytest.raises(BadCredentials, match="not the one in known_hosts"):
        open_shell("web").run(TRUE)


@pytest.mark.parametrize("lax", ["no", "accept-new"])
def test_an_unknown_key_is_refused_even_where_ssh_would_accept_it(lax, ssh, open_shell):
    ssh.host("web")
    ssh.known_hosts.write_text("")
    ssh.configure(f"StrictHostKeyChecking {lax}")
    with pytest.raises(BadCredentials, match="SHA256:"):
        open_shell("web").run(TRUE)
    assert ssh.known_hosts.read_text() == ""
