"""Running a kubeconfig's exec plugin for a credential."""

import shlex
import time
from datetime import datetime

import msgspec

from opscli.cluster.settings import PluginCall
from opscli.config.kubeconfig import without_nulls
from opscli.config.programs import run_program
from opscli.errors import BadCredentials
from opscli.hosts.deadline import Deadline
from opscli.wording import shortened

_NOT_FOUND = 127


class Issued(msgspec.Struct, frozen=True, rename="camel"):
    token: str = ""
    client_certificate_data: str = ""
    client_key_data: str = ""
    expiration_timestamp: datetime | None = None

    def __repr__(self) -> str:
        return "Issued"

    @property
    def expired(self) -> bool:
        ends = self.expiration_timestamp
        return ends is not None and ends.timestamp() <= time.time()


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str
    kind: str
    status: Issued


def run_plugin(call: PluginCall, context: str, deadline: Deadline) -> Issued:
    status, output = run_program(shlex.join(call.argv), call.cwd, dict(call.environ), deadline.left)
    # What it printed is not shown, since it may hold the credential.
    hint = f"Log in again, or see why: {shlex.join(['kubectl', '--context', context, 'version'])}"
    if status is None:
        problem = f"did not end within {deadline.length}"
    elif status == _NOT_FOUND:
        problem = "is not installed"
        hint = shortened(" ".join(call.install_hint.split()), 300) or "Install it."
    elif status:
        problem = f"exited {status}"
    elif issued := _issued(output, call.api_version):
        return issued
    else:
        problem = f"printed no {call.api_version} ExecCredential"
    raise BadCredentials(
        "plugin_failed", f"{call.argv[0]}, which logs in to {context}, {problem}.", hint
    )


def _issued(output: bytes, api_version: str) -> Issued | None:
    import yaml

    from opscli.config.go_yaml import first_document  # kubectl takes YAML as well as JSON

    try:
        raw = msgspec.json.decode(output) if output.lstrip()[:1] == b"{" else first_document(output)
        answer = msgspec.convert(without_nulls(raw, depth=2), _Answer)
    except (ValueError, yaml.YAMLError, RecursionError):
        return None
    issued = answer.status
    paired = bool(issued.client_certificate_data) == bool(issued.client_key_data)
    usable = paired and (issued.token or issued.client_key_data)
    expected = (answer.api_version, answer.kind) == (api_version, "ExecCredential")
    return issued if usable and expected else None
