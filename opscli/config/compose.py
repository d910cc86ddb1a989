"""The manager of a service in a Compose file."""

import re
from typing import Literal

from opscli.config.table import Table

_PLACEHOLDER = r"\{\{[^{}]+\}\}"


class Compose(Table, frozen=True, kw_only=True, tag_field="kind", tag="compose"):
    file: str  # a relative one is in the live release, if the service is deployed
    service: str
    project: str | None = None
    engine: Literal["docker", "podman"] | None = None  # Docker if the host has it
    sudo: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[^\0\n|]*[^\0\n|/\s]", self.file):
            raise ValueError("file must be the path of one compose file")
        # Compose would take a word such as --remove-orphans for an option.
        if not re.fullmatch(rf"(?![.-])(?:[A-Za-z0-9_.-]|{_PLACEHOLDER})+", self.service):
            raise ValueError("service must be the name of one service in the compose file")
        name = rf"(?![_-])(?:[a-z0-9_-]|{_PLACEHOLDER})+"
        if self.project is not None and not re.fullmatch(name, self.project):
            raise ValueError("project takes lower-case letters, digits, - and _")
