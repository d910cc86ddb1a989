"""From the bytes of a TOML file to typed tables, with errors that name the file and the key."""

import tomllib
from collections.abc import Iterator
from types import UnionType
from typing import Any, TypeVar, Union, get_args, get_origin

import msgspec

from opscli.caller import as_text
from opscli.config.inventory import Inventory
from opscli.config.table import NAME_KEY, Table
from opscli.config.validation import validate
from opscli.errors import Invalid, suggest
from opscli.units import Duration, Size

FILE_BYTES = 5_000_000

Parsed = TypeVar("Parsed", bound=Table)
Raw = dict[str, Any]


def parse_toml(content: bytes, file: str) -> Raw:
    try:
        return tomllib.loads(as_text(content, file, FILE_BYTES))
    except (ValueError, RecursionError) as error:
        raise Invalid(
            "invalid_toml", f"{file} is not valid TOML: {error}.", f"Mend {file}."
        ) from error


def parse_inventory(files: dict[str, bytes]) -> Inventory:
    """`files` is the inventory, then the file that overrides its keys if there is one."""
    parts = {file: parse_toml(content, file) for file, content in files.items()}
    merged: Raw = {}
    for part in parts.values():
        merged = overlay(merged, part)
    try:
        inventory = convert(_named(_with_overrides_completed(merged)), Inventory, "")
        validate(inventory)
    except Invalid as error:
        key = str(error.details["key"])
        main, *overrides = parts
        file = next((file for file in overrides if _sets(parts[file], key)), main)
        raise Invalid(error.code, f"{file}{error.message}", error.hint, key=key) from error
    return inventory


def convert(raw: Raw, kind: type[Parsed], file: str) -> Parsed:
    try:
        return msgspec.convert(raw, kind, dec_hook=_decode_unit)
    except msgspec.ValidationError as error:
        key, problem, hint = _locate(raw, kind, "", error)
        raise Invalid(
            "invalid_config", f"{file}: {key or 'top level'}: {problem.rstrip('.')}.", hint, key=key
        ) from error


def _decode_unit(kind: type[Duration | Size], value: object) -> Duration | Size:
    return kind.parse(value)


def overlay(base: Raw, over: Raw) -> Raw:
    return base | {
        key: overlay(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in over.items()
    }


def _with_overrides_completed(raw: Raw) -> Raw:
    declared = _tables_in(raw, "services")
    for env_name, env in _tables_in(raw, "env").items():
        for name, own in _tables_in(env, "services").items():
            if name not in declared:
                key = f"env.{env_name}.services.{name}"
                message = f": {key}: there is no [services.{name}] to override."
                raise Invalid("invalid_config", message, suggest(name, declared), key=key)
            env["services"][name] = _overridden(declared[name], own)
    return raw


def _overridden(service: Raw, own: Raw) -> Raw:
    """A manager with a `kind` is a whole one. A move to or from a cluster drops what cannot go."""
    was, now = (_tables_in(each, None).get("manager", {}).get("kind") for each in (service, own))
    dropped = {"manager"} if now else set()
    if now and (was == "kubernetes") != (now == "kubernetes"):
        dropped |= {"role", "logs", "deploy"}
    return overlay({key: value for key, value in service.items() if key not in dropped}, own)


def _tables_in(parent: Raw, section: str | None) -> dict[str, Raw]:
    """Anything else there is left for `convert` to refuse."""
    tables = parent.get(section) if section else parent
    found = tables.items() if isinstance(tables, dict) else ()
    return {name: table for name, table in found if isinstance(table, dict)}


def _sets(raw: Any, key: str) -> bool:
    for part in key.partition("[")[0].split("."):
        if not isinstance(raw, dict) or part not in raw:
            return False
        raw = raw[part]
    return True


def _named(raw: Raw) -> Raw:
    def name_each(parent: Raw, section: str) -> Iterator[Raw]:
        for name, table in _tables_in(parent, section).items():
            table[NAME_KEY] = name
            yield table

    below = {
        "env": ("hosts", "databases", "services"),
        "actions": ("params",),
        "services": (),
        "checks": (),
    }
    for section, subsections in below.items():
        for table in name_each(raw, section):
            for subsection in subsections:
                list(name_each(table, subsection))
    return raw


def _locate(raw: Any, kind: Any, key: str, error: Exception) -> tuple[str, str, str]:
    """The deepest key that fails. msgspec's own path leaves out the names of tables."""
    kind = _chosen(raw, kind)
    children: list[tuple[str, Any, Any]] = []
    if isinstance(raw, dict) and isinstance(kind, type) and issubclass(kind, Table):
        known = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}
        for name in raw:
            if name not in known and name != kind.__struct_config__.tag_field:
                hint = suggest(name, known.keys() - {NAME_KEY})
                return f"{key}.{name}".lstrip("."), "unknown key", hint
        children = [(f".{name}", raw[name], known[name]) for name in raw if name in known]
    elif isinstance(raw, dict) and get_origin(kind) is dict:
        children = [(f".{name}", value, get_args(kind)[1]) for name, value in raw.items()]
    elif isinstance(raw, list) and get_origin(kind) is tuple:
        children = [(f"[{index}]", value, get_args(kind)[0]) for index, value in enumerate(raw)]
    for suffix, value, child_kind in children:
        try:
            msgspec.convert(value, child_kind, dec_hook=_decode_unit)
        except msgspec.ValidationError as inner:
            return _locate(value, child_kind, f"{key}{suffix}".lstrip("."), inner)
    if isinstance(error.__cause__, ValueError):
        problem, _, hint = str(error.__cause__).partition("\n")
        return key, problem, hint or "Mend that value."
    problem = str(error).partition(" - at `")[0].replace("`", "").replace(" | null", "")
    problem = problem.replace("Object missing required field", "missing the key")
    problem = problem.replace("object", "table").replace("enum ", "")
    choices = [repr(each) for each in get_args(kind) if isinstance(each, str)] or [
        f'kind = "{each.__struct_config__.tag}"' for each in _tables(kind) if len(_tables(kind)) > 1
    ]
    hint = f"Use {' or '.join(choices)}." if choices else "Mend that value."
    return key, problem[0].lower() + problem[1:], hint


def _tables(kind: Any) -> list[type[Table]]:
    return [each for each in get_args(kind) if isinstance(each, type) and issubclass(each, Table)]


def _chosen(raw: Any, kind: Any) -> Any:
    """The member of a union that `raw` means."""
    if get_origin(kind) not in (Union, UnionType):
        return kind
    for table in _tables(kind) if isinstance(raw, dict) else ():
        config = table.__struct_config__
        if config.tag_field is None or raw.get(config.tag_field) == config.tag:
            return table
    present = [each for each in get_args(kind) if each is not type(None)]
    return present[0] if len(present) == 1 else kind
