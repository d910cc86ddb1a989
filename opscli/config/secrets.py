"""Secret references: resolving them, and keeping their values out of what is shown."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from opscli.caller import Caller, as_text
from opscli.config.inventory import Environment
from opscli.config.keyring import Keyring
from opscli.config.table import SecretReferences
from opscli.errors import BadCredentials, Invalid

KINDS = ("keyring:", "env:", "file:", "command:")
SECRET_BYTES = 64_000
REDACTED = "[redacted]"
COMMAND_SECONDS = 30
# Replacing a shorter secret would garble every message, and show the secret by its gaps.
SHORTEST_REDACTED = 4


def listed_references(references: SecretReferences) -> tuple[str, ...]:
    return (references,) if isinstance(references, str) else references


def is_reference(text: str) -> bool:
    return text.startswith(KINDS) and text not in KINDS


def references_in(env: Environment) -> list[SecretReferences]:
    """The references that reads may use. A write account's password is not among them."""
    found = [database.password for database in env.databases.values()]
    found += [each for action in env.actions.values() for each in action.secret_references]
    return [references for references in found if references]


def without_line_end(text: str) -> str:
    return text.removesuffix("\n").removesuffix("\r")


def spellings(secret: str) -> set[str]:
    """As it is, and as it stands in a URL or in JSON."""
    import json
    from urllib.parse import quote, quote_plus

    in_json = secret.replace("\\", "\\\\").replace('"', '\\"')
    by_go = re.sub("[&<>]", lambda found: f"\\u{ord(found[0]):04x}", in_json)
    by_php = json.dumps(secret)[1:-1].replace("/", "\\/")
    in_url = quote(secret, ""), quote_plus(secret)
    return {secret, *in_url, in_json, json.dumps(secret)[1:-1], by_go, by_php}


class Secrets:
    """Resolves references for one call, and remembers the values in order to redact them."""

    def __init__(
        self, caller: Caller, root: Path, project: str, trusted_command: Callable[[str], str]
    ) -> None:
        self._caller = caller
        self._root = root
        self._keyring = Keyring(project)
        self._trusted_command = trusted_command
        self._resolved: dict[str, str] = {}
        self._known: set[str] = set()

    def resolve(self, references: SecretReferences) -> str:
        """The first of `references` that has a value. No reference means no password."""
        misses = []
        for reference in listed_references(references):
            try:
                if reference not in self._resolved:
                    self._resolved[reference] = self.remember(self._fetch(reference))
                return self._resolved[reference]
            except (BadCredentials, Invalid) as miss:
                misses.append(miss)
        if misses:
            message = " ".join(miss.message for miss in misses)
            raise BadCredentials(misses[-1].code, message, misses[-1].hint)
        return ""

    def learn(self, references: SecretReferences) -> None:
        for reference in listed_references(references):
            with suppress(BadCredentials):
                self.resolve(reference)

    def remember(self, secret: str) -> str:
        if len(secret) >= SHORTEST_REDACTED:
            self._known |= spellings(secret)  # in place, since each host's thread adds its own
        return secret

    @property
    def distinctive(self) -> list[str]:
        """Longest first, without any that could as well be a name or a number, like `postgres`.

        Replacing one of those in a result would falsify it. `redact` does, in what others said.
        """
        unmistakable = (
            secret
            for secret in self._known.copy()
            if len(secret) >= (12 if secret.isalpha() or secret.isdigit() else 8)
        )
        return sorted(unmistakable, key=len, reverse=True)

    def redact(self, text: str) -> str:
        for secret in sorted(self._known, key=len, reverse=True):
            if secret not in text:
                continue
            # With `postgres` for a password, `postgresql` and `postgres://` are other words.
            if re.fullmatch("[a-z]{,11}", secret):
                text = re.sub(f"{secret}(?![a-z]|://)", REDACTED, text)
            elif re.fullmatch("[0-9]{,7}", secret):
                text = re.sub(f"(?<![0-9]){secret}(?![0-9])", REDACTED, text)
            else:
                text = text.replace(secret, REDACTED)
        return text

    def _fetch(self, reference: str) -> str:
        kind, _, name = reference.partition(":")
        if kind == "keyring":
            if (stored := self._keyring.get(name)) is None:
                raise _missing(f"The keyring has no {name}.", f"opscli --write secrets set {name}")
            return stored
        if kind == "env":
            if not (value := self._caller.environ.get(name)):
                raise _missing(f"The variable {name} is not set.", f"Export {name}.")
            return value
        content = self._read(name) if kind == "file" else self._run(name)
        if not (secret := without_line_end(as_text(content, f"The {kind}'s secret", SECRET_BYTES))):
            raise _missing(f"{reference} gave nothing.", f"Check that {kind}.")
        return secret

    def _read(self, name: str) -> bytes:
        try:
            with (self._root / os.path.expanduser(name)).open("rb") as file:
                return file.read(SECRET_BYTES + 1)
        except OSError as error:
            raise _missing(f"Cannot read {name}: {error.strerror}.", "Check that file.") from error

    def _run(self, command: str) -> bytes:
        from opscli.config.programs import run_program

        hint = "Run that command yourself to see why."  # what it printed may hold the secret
        status, output = run_program(
            self._trusted_command(command), self._root, self._caller.environ, COMMAND_SECONDS
        )
        if status is None:
            raise _missing(f"command:{command} took over {COMMAND_SECONDS} s.", hint)
        if status:
            raise _missing(f"command:{command} exited {status}.", hint)
        return output


def _missing(message: str, hint: str) -> BadCredentials:
    return BadCredentials("secret_missing", message, hint)
