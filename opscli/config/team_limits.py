"""`[team.limits]`."""

from typing import Annotated

import msgspec

from opscli.config.table import Table


class TeamLimits(Table, frozen=True, kw_only=True):
    """What each principal may ask of a team server. Read when the server starts."""

    calls_a_minute: Annotated[int, msgspec.Meta(ge=1)] = 600
    calls_at_once: Annotated[int, msgspec.Meta(ge=1, le=128)] = 16
