"""The known_hosts format, as sshd(8) describes it. paramiko's loader fails on its markers."""

import base64
import hmac
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache

from opscli.hosts.ssh.wire import from_text


@dataclass
class Known:
    """What the files say about one name."""

    keys: list[bytes] = field(default_factory=list)
    authorities: list[bytes] = field(default_factory=list)
    revoked: list[bytes] = field(default_factory=list)


def known_about(name: str, contents: Iterable[str]) -> Known:
    known = Known()
    lists = {"": known.keys, "@cert-authority": known.authorities, "@revoked": known.revoked}
    for content in contents:
        for marker, _, key in _lines_about(name, content):
            if marker in lists:
                with suppress(ValueError):  # ssh skips a line whose key it cannot read
                    lists[marker].append(from_text(key))
    return known


def matches(pattern: str, name: str) -> bool:
    """Only `*` and `?` are special, so `[host]:2222` is literal."""
    if "*" not in pattern and "?" not in pattern:
        return pattern == name
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name))


@lru_cache(maxsize=256)
def _lines_about(name: str, content: str) -> list[tuple[str, str, str]]:
    return [line for line in _lines(content) if _covers(line[1], name)]


@lru_cache(maxsize=8)
def _lines(content: str) -> list[tuple[str, str, str]]:
    return re.findall(r"^[ \t]*(?:(@\S+)[ \t]+)?([^\s#@]\S*)[ \t]+(.+)", content, re.M)


def _covers(hosts: str, name: str) -> bool:
    if hosts.startswith("|"):
        try:
            salt, digest = map(base64.b64decode, hosts.removeprefix("|1|").split("|"))
        except ValueError:
            return False
        return hmac.digest(salt, name.encode(), "sha1") == digest
    if "*" not in hosts and "?" not in hosts and name.lower() not in hosts.lower():
        return False  # most lines, and so worth deciding quickly
    patterns = hosts.lower().split(",")
    matched = [each for each in patterns if matches(each.removeprefix("!"), name.lower())]
    return bool(matched) and not any(each.startswith("!") for each in matched)
