"""`[checks.NAME]`, and the checks of a service."""

import math
import operator
import re
from dataclasses import dataclass
from typing import Literal
from urllib.parse import urlsplit

from opscli.config.table import NamedTable
from opscli.units import Duration

CheckKind = Literal["http", "tcp", "tls", "sql", "disk", "command"]

# The keys that mean something for each kind. Any other would be silently ignored.
_KEYS: dict[CheckKind, tuple[str, ...]] = {
    "http": ("status", "contains", "ca", "verify", "role"),
    "tcp": ("role",),
    "tls": ("warning", "critical", "ca", "verify", "role"),
    "sql": ("warning", "critical", "db"),
    "disk": ("warning", "critical", "role"),
    "command": ("role",),
}
_DEFAULTS = {"tls": ("21d", "7d"), "disk": ("80%", "95%")}
_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_SIGNED = re.compile(r"\s*([<>]=?)?\s*(.*?)\s*", re.DOTALL)


@dataclass(frozen=True)
class Threshold:
    status: Literal["warning", "critical"]
    sign: str
    limit: float
    text: str

    def crossed_by(self, value: float) -> bool:
        return bool(_COMPARISONS[self.sign](value, self.limit))


class Check(NamedTable, frozen=True, kw_only=True):
    """One of http, tcp, tls, sql, disk and command, with that kind's settings."""

    http: str | None = None
    tcp: str | None = None
    tls: str | None = None
    sql: str | None = None
    disk: str | None = None
    command: str | None = None

    status: int | None = None
    contains: str | None = None
    ca: str | None = None
    verify: bool | None = None
    db: str | None = None
    warning: float | str | None = None
    critical: float | str | None = None

    role: str | None = None
    envs: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if sum(getattr(self, kind) is not None for kind in _KEYS) != 1:
            raise ValueError(f"a check needs exactly one of {', '.join(_KEYS)}")
        if not self.subject.strip():
            raise ValueError(f"{self.kind} is empty")
        for key in sorted(set().union(*_KEYS.values()) - set(_KEYS[self.kind])):
            if getattr(self, key) is not None:
                raise ValueError(f"{key} does not apply to a {self.kind} check")
        if self.status is not None and not 100 <= self.status <= 599:
            raise ValueError("status must be an HTTP status, from 100 to 599")
        if self.ca and self.verify is False:
            raise ValueError("ca has no use with verify = false")
        # What holds a host's variable is checked again once it is filled.
        if "{{" not in f"{self.warning}{self.critical}":
            self.thresholds()
        if self.kind in ("http", "tcp", "tls") and "{{" not in self.subject:
            self.address()

    @property
    def kind(self) -> CheckKind:
        return next(kind for kind in _KEYS if getattr(self, kind) is not None)

    @property
    def subject(self) -> str:
        """The URL, address, statement, path or command."""
        return str(getattr(self, self.kind))

    def address(self) -> tuple[str, int]:
        """The host and port of an http, tcp or tls check."""
        expected = "an http:// or https:// URL" if self.http else "HOST:PORT"
        wrong = ValueError(f"{self.kind} must be {expected}")
        try:
            parts = urlsplit(self.http or f"//{self.subject}")
            usual = {"http": 80, "https": 443}[parts.scheme] if self.http else self.tls and 443
            port = usual if parts.port is None else parts.port
        except (KeyError, ValueError):
            raise wrong from None
        if parts.username is not None:
            raise ValueError(f"{self.kind} must not hold a user or a password")
        stray = not self.http and parts.netloc != self.subject
        if not (parts.hostname and port) or stray or re.search(r"[\0- \x7f]", self.subject):
            raise wrong
        return parts.hostname, port

    def thresholds(self) -> list[Threshold]:
        """Critical first. A value that reaches a limit has crossed it."""
        warning, critical = self.warning, self.critical
        if warning is None and critical is None:
            warning, critical = _DEFAULTS.get(self.kind, (None, None))
        given: dict[Literal["warning", "critical"], float | str | None]
        given = {"critical": critical, "warning": warning}
        parsed = {key: self._limit(key, value) for key, value in given.items() if value is not None}
        limits = [limit for _, limit, _ in parsed.values()]
        falling = self.kind == "tls" or (self.kind == "sql" and limits[0:1] < limits[1:2])
        found = [
            Threshold(key, sign or ("<=" if falling else ">="), limit, text)
            for key, (sign, limit, text) in parsed.items()
        ]
        if self.kind != "sql" and len(found) == 2:
            worse, milder = found
            if not milder.crossed_by(worse.limit):
                raise ValueError("warning must come before critical")
        return found

    def _limit(self, key: str, value: float | str) -> tuple[str, float, str]:
        written = value if isinstance(value, str) else f"{value:.15g}"
        if self.kind == "tls":
            if not re.search("[a-z]", written):
                raise ValueError(f'{key} needs a unit, such as "21d"')
            return "", Duration.parse(written), written
        sign, text = ("", written)
        if self.kind == "sql" and (match := _SIGNED.fullmatch(written)):
            sign, text = match[1] or "", match[2]
        try:
            limit = float(text.removesuffix("%") if self.disk else text)
        except ValueError:
            limit = math.nan
        if self.disk and not 0 <= limit <= 100:
            raise ValueError(f'{key} must be a percentage, such as "80%"')
        if not math.isfinite(limit):
            raise ValueError(f'{key} must be a number, or a comparison such as "< 5"')
        return sign, limit, text
