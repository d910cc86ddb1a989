"""A kubeconfig as the person who trusts it sees it: each credential is only a fingerprint."""

import hashlib
import re
from pathlib import Path
from typing import Any

from opscli.config.kubeconfig import sections_of

_CREDENTIALS = ("token", "password", "client-key-data")
_SECRET_NAME = re.compile("secret|token|password|key$", re.I)
# Only a plain word is masked among a plugin's arguments, so that a mask can hide no program.
_SECRET_OPTION = re.compile(r"(--[\w-]*(?:secret|token|password)=)([\w~+=-][\w.~+=-]*)")
_URL_PASSWORD = re.compile(r"(//[^/:@]*:)(.*)(?=@)")


def fingerprint(content: object) -> str:
    return f"[redacted {hashlib.sha256(repr(content).encode()).hexdigest()[:4]}]"


def masked_kubeconfig(content: bytes, file: Path) -> str:
    """All that opscli would act on. Raises Invalid if it is no kubeconfig."""
    import yaml

    sections = sections_of(content, str(file))
    return yaml.safe_dump({name: _masked(dict(entries)) for name, entries in sections.items()})


def _masked(value: Any, key: object = "", depth: int = 6) -> Any:
    if not depth:  # nothing lies this deep but an extension's data
        return fingerprint(None)
    if isinstance(value, list):
        return [_masked(item, key, depth - 1) for item in value]
    if isinstance(value, dict):
        if key == "env" and _SECRET_NAME.search(str(value.get("name"))):
            return value | {"value": fingerprint(value.get("value"))}
        if key == "config":
            secret = (name for name in value if _SECRET_NAME.search(str(name)))
            return value | {name: fingerprint(value[name]) for name in secret}
        return {name: _masked(item, name, depth - 1) for name, item in value.items()}
    if key in _CREDENTIALS:
        return fingerprint(value)
    if key == "args" and (found := _SECRET_OPTION.fullmatch(str(value))):
        return found[1] + fingerprint(found[2])
    if key == "proxy-url":
        return _URL_PASSWORD.sub(lambda url: url[1] + fingerprint(url[2]), str(value))
    return value
