"""Whether a host's key is accepted: OpenSSH's verdict under `StrictHostKeyChecking yes`."""

import base64
import shlex
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from paramiko import Message, PKey, SSHException
from paramiko.pkey import UnknownKeyType

from opscli.errors import BadCredentials
from opscli.hosts.ssh import wire
from opscli.hosts.ssh.known_hosts import Known, known_about, matches
from opscli.hosts.ssh.routes import Route
from opscli.hosts.ssh.settings import run_tool

_TELL_SOMEONE = "Do not connect. Tell whoever runs that host."


class HostKeys:
    def __init__(self, name: str, route: Route) -> None:
        self._name = name
        self._route = route
        self._settings = settings = route.settings
        self._principal = settings["hostkeyalias"] or settings["hostname"]
        self._listed_as = settings["hostkeyalias"] or self._with_port(settings["hostname"])
        self._contents: list[str] = []
        for path in route.known_hosts_files:
            with suppress(OSError):
                self._contents.append(path.read_text(errors="replace"))

    def algorithms(self) -> list[str]:
        """Those that could be verified come first, or a host would show a key that is not known."""
        known = self._known(self._listed_as, "ORDER")
        types = set(map(wire.type_of, known.keys))

        def verifiable(algorithm: str) -> bool:
            plain = wire.key_type_for(algorithm).removesuffix(wire.CERTIFICATE)
            return plain in types or bool(known.authorities and wire.CERTIFICATE in algorithm)

        allowed = self._settings["hostkeyalgorithms"].split(",")
        return sorted(allowed, key=lambda algorithm: not verifiable(algorithm))

    def verify(self, shown: PKey, address: str | None) -> None:
        """Raises BadCredentials. `address` is the peer's IP address, on a direct connection."""
        blob = shown.public_blob.key_blob if shown.public_blob else shown.asbytes()
        key, certificate = wire.plain_key(blob), wire.certificate_in(blob)
        subject = f"The host key of {self._name} ({self._listed_as}, {wire.fingerprint(key)})"
        if wire.type_of(key) == "ssh-rsa" and shown.get_bits() < self._settings.number(
            "requiredrsasize"
        ):
            raise BadCredentials(
                "host_key_weak", f"{subject} is below RequiredRSASize.", "Give it a longer key."
            )

        lookups = [self._known(self._listed_as, "HOSTNAME", blob)]
        # ssh falls back on lines without the port, unless one with the port has settled it.
        settled = key in lookups[0].keys if certificate is None else False
        if self._listed_as != self._principal and not settled:
            lookups.append(self._known(self._principal, "HOSTNAME", blob))
        by_address = Known()
        if address and self._settings.enabled("checkhostip") and address != self._principal:
            by_address = self._known(self._with_port(address), "ADDRESS", blob)

        involved = {key, certificate.authority} if certificate else {key}
        revoked = [each for known in (*lookups, by_address) for each in known.revoked]
        if involved & set(map(wire.plain_key, revoked)) or self._in_revocation_file(blob, involved):
            raise BadCredentials("host_key_revoked", f"{subject} is revoked.", _TELL_SOMEONE)

        flaw = None
        if certificate and any(certificate.authority in known.authorities for known in lookups):
            flaw = self._flaw_in(certificate)
            if not flaw:
                return
        listed = next((known.keys for known in lookups if known.keys), [])
        if key in listed and (key in by_address.keys or not by_address.keys):
            return
        if flaw:
            raise BadCredentials(
                "host_certificate_invalid",
                f"{subject} has a certificate that {flaw}.",
                "Have the host's certificate signed again.",
            )
        if lookups[0].keys or key in listed:
            raise BadCredentials(
                "host_key_changed",
                f"{subject} is not the one in known_hosts. Someone may be intercepting.",
                "Ask whoever runs that host. Only if its key was replaced, have a person update "
                "known_hosts.",
            )
        raise BadCredentials(
            "host_key_unknown",
            f"{subject} is not in known_hosts.",
            f"Have a person check that fingerprint and accept it: {self._settings.command()}",
        )

    def _with_port(self, host: str) -> str:
        port = self._settings["port"]
        return host if port == "22" else f"[{host}]:{port}"

    def _flaw_in(self, certificate: wire.Certificate) -> str | None:
        algorithm = wire.type_of(certificate.signature)
        if algorithm not in self._settings["casignaturealgorithms"].split(","):
            return f"is signed with {algorithm}, which CASignatureAlgorithms does not allow"
        try:
            signer = PKey.from_type_string(
                wire.type_of(certificate.authority), certificate.authority
            )
        except (UnknownKeyType, SSHException):
            return f"is signed with {algorithm}, which opscli cannot verify"
        if not signer.verify_ssh_sig(certificate.signed, Message(certificate.signature)):
            return "has a false signature"
        if not certificate.for_host:
            return "is a user's, not a host's"
        if not certificate.valid_after <= time.time() < certificate.valid_before:
            return "has expired, or is not valid yet"
        if certificate.critical_options:
            return "has critical options"
        if not any(matches(each, self._principal) for each in certificate.principals or ["*"]):
            return f"does not name {self._principal}"
        return None

    def _known(self, name: str, reason: str, blob: bytes = b"") -> Known:
        if not (command := self._settings["knownhostscommand"]):
            return known_about(name, self._contents)
        tokens = {
            "H": name,
            "I": reason,
            "f": wire.fingerprint(wire.plain_key(blob)) if blob else "NONE",
            "K": base64.b64encode(blob).decode() or "NONE",
            "t": wire.type_of(blob) if blob else "NONE",
        }
        answer = self._run([self._settings.expand(word, **tokens) for word in shlex.split(command)])
        if answer.returncode:
            raise self._uncheckable(f"KnownHostsCommand exited {answer.returncode}")
        return known_about(name, [*self._contents, answer.stdout])

    def _in_revocation_file(self, blob: bytes, involved: set[bytes]) -> bool:
        if not (path := self._route.revoked_keys_file):
            return False
        try:
            content = path.read_bytes()
            if not content.startswith(b"SSHKRL\n"):
                lines = [line.strip() for line in content.decode().splitlines()]
                keys = [wire.from_text(line) for line in lines if line and line[0] != "#"]
                return bool(involved & set(map(wire.plain_key, keys)))
        except (OSError, ValueError) as error:
            raise self._uncheckable(f"RevokedHostKeys {path} cannot be read") from error
        with tempfile.TemporaryDirectory() as folder:
            (shown := Path(folder, "key.pub")).write_text(wire.to_text(blob))
            return self._run(["ssh-keygen", "-Q", "-f", str(path), str(shown)]).returncode != 0

    def _run(self, argv: list[str]) -> subprocess.CompletedProcess[str]:
        try:
            return run_tool(argv, self._settings.root, self._route.environ)
        except (OSError, subprocess.TimeoutExpired) as error:
            raise self._uncheckable(f"{argv[0]} did not run to its end") from error

    def _uncheckable(self, reason: str) -> BadCredentials:
        return BadCredentials(
            "host_key_uncheckable",
            f"The host key of {self._name} cannot be checked: {reason}.",
            "Mend the SSH configuration.",
        )
