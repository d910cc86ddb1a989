"""Writes the command reference and the JSON Schemas from the code. `--check` only compares."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import msgspec

from opscli.cli.help import help_for
from opscli.commands.inherited import BY_NAME
from opscli.commands.table import all_commands
from opscli.config.inventory import Inventory
from opscli.config.table import NAME_KEY
from opscli.safety.policy import Policy
from opscli.units import Duration, Size

ROOT = Path(__file__).parent.parent


def reference() -> str:
    commands = all_commands().values()
    inherited = {each.name: each for command in commands for each in command.inherited}
    lines = ["# Command reference", "", "`make docs` generates this page from the command table."]
    lines += ["", "```", help_for(None, None).rstrip(), "```", "", "## Inherited options", ""]
    lines += ["| Option | Meaning |", "|---|---|"]
    lines += [f"| `{inherited[name].flag}` | {inherited[name].help} |" for name in BY_NAME]
    for command in commands:
        text = help_for(command.words[0], command.name).rstrip()
        lines += ["", f"## {' '.join(command.words)}", "", "```", text, "```"]
    return "\n".join(lines) + "\n"


def schema(kind: type) -> str:
    def amount(unit: type) -> dict[str, Any]:
        example = {Duration: "10s", Size: "24KB"}[unit]
        return {"type": ["string", "number"], "examples": [example]}

    # msgspec gives no hook for writing a default of our own types.
    with patch("msgspec._json_schema.to_builtins", partial(msgspec.to_builtins, enc_hook=str)):
        described = msgspec.json.schema(kind, schema_hook=amount)
    for table in described["$defs"].values():
        table["properties"].pop(NAME_KEY, None)
        for key in table["properties"].values():
            if "anyOf" in key:  # TOML has no null
                key["anyOf"] = [each for each in key["anyOf"] if each != {"type": "null"}]
            if key.get("default", "") is None:
                del key["default"]
    if env := described["$defs"].get("EnvironmentTable"):  # an override gives only what differs
        keys = described["$defs"]["Service"]["properties"]
        keys = keys | {"manager": {"type": "object"}, "deploy": {"type": "object"}}
        override = {"type": "object", "properties": keys, "additionalProperties": False}
        env["properties"]["services"]["additionalProperties"] = override
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(dialect | described, indent=1, ensure_ascii=False) + "\n"


def main() -> int:
    files = {
        "docs/reference.md": reference(),
        "opscli/schemas/inventory.json": schema(Inventory),
        "opscli/schemas/policy.json": schema(Policy),
    }
    stale = [
        name
        for name, text in files.items()
        if not (ROOT / name).exists() or (ROOT / name).read_text(encoding="utf-8") != text
    ]
    if "--check" in sys.argv and stale:
        print(f"Stale: {', '.join(stale)}. Run: make docs", file=sys.stderr)
        return 1
    for name in stale:
        (ROOT / name).write_text(files[name], encoding="utf-8")
    return 0


if __name__ == "__main__":
    sys.exit(main())
