"""`[actions.NAME]`."""

from typing import Any, Literal

import msgspec

from opscli.config.table import NamedTable, SecretReferences


class ActionParameter(NamedTable, frozen=True, kw_only=True):
    type: Literal["int", "bool", "string", "choice"]
    pattern: str | None = None
    choices: tuple[str, ...] = ()
    default: str | int | bool | None = None


class Action(NamedTable, frozen=True, kw_only=True):
    description: str
    effect: Literal["read", "write"]
    envs: tuple[str, ...] = ()
    params: dict[str, ActionParameter] = msgspec.field(default_factory=dict)

    sql: str | None = None
    db: str | None = None

    command: tuple[str, ...] = ()
    role: str | None = None

    http: str | None = None
    method: str | None = None
    json: Any = None
    bearer: SecretReferences = ()
