"""`KEY=VALUE` arguments, checked against an action's parameters."""

from collections.abc import Mapping, Sequence

from opscli.config.actions import Action, Value
from opscli.errors import Invalid, suggest
from opscli.wording import listed, shortened

Values = Mapping[str, Value]


def values_for(action: Action, pairs: Sequence[str]) -> Values:
    usage = f"It takes: {action.signature or 'no parameters'}"
    texts: dict[str, str] = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals:
            raise bad_parameter(f"{shortened(pair, 60)!r} is not KEY=VALUE.", usage)
        if name not in action.params:
            raise bad_parameter(
                f"{action.name} has no parameter {shortened(name, 60)!r}.",
                suggest(name, action.params),
            )
        if name in texts:
            raise bad_parameter(f"{name} is given twice.", "Give each parameter once.")
        texts[name] = text

    defaults = {name: each.default for name, each in action.params.items()}
    texts = {name: str(value) for name, value in defaults.items() if value is not None} | texts
    if missing := [name for name in action.params if name not in texts]:
        raise bad_parameter(f"{action.name} needs {listed(missing)}.", usage)

    values = {}
    for name, parameter in action.params.items():
        if (value := parameter.parse(texts[name])) is None:
            given = shortened(texts[name], 60)
            raise bad_parameter(f"{name} must be {parameter.expected}, not {given!r}.", usage)
        values[name] = value
    return values


def bad_parameter(message: str, hint: str) -> Invalid:
    return Invalid("bad_parameter", message, hint)
