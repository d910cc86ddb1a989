"""The options that commands inherit, declared once."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from typer import BadParameter, Option

from opscli.safety.command import Scope
from opscli.units import Duration, Size

Amount = TypeVar("Amount", Duration, Size)


def positive(kind: type[Amount]) -> Callable[[str], Amount]:
    """The `parser` of an option that takes a duration or a size."""

    def parse(text: str) -> Amount:
        try:
            amount = kind.parse(text)
        except ValueError as error:
            raise BadParameter(str(error)) from error
        if not amount:
            raise BadParameter("it must be more than zero")
        return amount

    return parse


def _option(name: str, kind: Any, text: str, **settings: Any) -> inspect.Parameter:
    flag = f"--{name.replace('_', '-')}"
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=False if kind is bool else None,
        annotation=Annotated[
            kind if kind is bool else kind | None, Option(flag, help=text, **settings)
        ],
    )


_TIME: dict[str, Any] = {"parser": positive(Duration), "metavar": "TIME"}

_EVERYWHERE = (
    _option("env", str, "The environment.", metavar="NAME"),
    _option("dry_run", bool, "Show the plan and the command that applies it."),
    _option("explain", bool, "Say what would be touched, and why."),
    _option("read_only", bool, "Promise to change nothing. Conflicts with --write."),
    _option("timeout", Duration, "Bound each query or check, such as 30s.", **_TIME),
    _option("max_bytes", Size, "Bound the result.", parser=positive(Size), metavar="SIZE"),
    _option("format", str, "json, jsonl, csv or table.", metavar="FORMAT"),
    _option("json", bool, "The same as --format json."),
    _option("verbose", bool, "Print diagnostics on stderr."),
)
_LIMIT = _option("limit", int, "Give the first N.", min=0, metavar="N")
_WAIT = _option("wait", Duration, "Wait for an approval, a lock or health.", **_TIME)
_WRITES = (
    _option("plan", str, "Refuse unless the plan is still this one.", metavar="ID"),
    _option("reason", str, "Why, for the approver and the audit log.", metavar="TEXT"),
    _option("idempotency_key", str, "A repeat gives the recorded outcome.", metavar="KEY"),
    _option("ignore_drift", bool, "Write from the trusted files although they changed."),
)

BY_NAME = {each.name: each for each in (*_EVERYWHERE, _LIMIT, _WAIT, *_WRITES)}


def inherited_by(effect: str, scope: Scope, *, lists: bool, waits: bool) -> list[inspect.Parameter]:
    writes = effect != "read"
    return [
        *_EVERYWHERE,
        *([_LIMIT] if lists else []),
        *(_WRITES if writes else []),
        *([_WAIT] if waits or (writes and scope == "environment") else []),
    ]
