"""The rules for an agent on a laptop, whose policies are on a team server."""

import io
from dataclasses import replace

import msgspec

from opscli.agents.install import ANY_HOST
from opscli.agents.rules import Rule
from opscli.config.validation import NAME
from opscli.errors import Failed
from opscli.safety.access import ReadAccess
from opscli.team.logins import server_of


def servers_rules(access: ReadAccess) -> list[Rule] | None:
    """None if this project uses no team server."""
    if (server := server_of(access.caller)) is None:
        return None
    from opscli.remote.relay import call_server

    answer = io.BytesIO()
    argv = ["agent", "rules", "--host", ANY_HOST]
    call_server(server, argv, replace(access.caller, stdout=answer, stderr=io.BytesIO()))
    try:
        rules = msgspec.json.decode(answer.getvalue(), type=list[Rule])
    except msgspec.DecodeError:
        rules = []
    # These words go into files that say what an agent may run.
    words = (word.removeprefix("--") for each in rules for word in each.prefix)
    if not rules or not all(map(NAME.fullmatch, words)):
        message = f"{server} gave no rules that can be used."
        raise Failed("no_rules", message, f"See why: opscli {' '.join(argv)}")
    return rules
