"""An HTTP action's request, in which each value stays data."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from urllib.parse import SplitResult, quote, urlsplit

import msgspec

from opscli.actions.values import Values, bad_parameter
from opscli.config.actions import Action
from opscli.config.placeholders import PLACEHOLDER, placeholders
from opscli.errors import BadCredentials
from opscli.hosts.templates import fill
from opscli.safety.access import ReadAccess

_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")


@dataclass(frozen=True)
class Request:
    method: str
    url: SplitResult
    headers: Mapping[str, str]
    body: bytes | None

    def __str__(self) -> str:
        return f"{self.method} {self.url.geturl()}"


def request_for(action: Action, values: Values) -> Request:
    """Holds no secret, so a plan can show it."""
    declared = urlsplit(action.http or "")
    escaped = partial(fill, variables=values, escape=partial(quote, safe=""))
    for segment in declared.path.split("/"):
        # Escaping cannot protect these: servers decode %2E, and `/flags/` is the whole collection.
        if placeholders(segment) and escaped(segment) in ("", ".", ".."):
            raise bad_parameter(
                f"{placeholders(segment)[0]} would turn the URL into another resource's.",
                'Give a value other than "", "." and "..".',
            )
    url = declared._replace(path=escaped(declared.path), query=escaped(declared.query), fragment="")

    headers = {name: fill(text, values) for name, text in action.headers.items()}
    for name, text in headers.items():
        if _CONTROL.search(text):
            raise bad_parameter(f"The header {name} cannot hold a control character.", "Remove it.")
    if action.json is None:
        return Request(action.http_method, url, headers, None)
    body = msgspec.json.encode(_filled(action.json, values))
    return Request(action.http_method, url, {"Content-Type": "application/json"} | headers, body)


def _filled(template: object, values: Values) -> object:
    if isinstance(template, dict):
        return {key: _filled(item, values) for key, item in template.items()}
    if isinstance(template, list):
        return [_filled(item, values) for item in template]
    if not isinstance(template, str):
        return template
    alone = PLACEHOLDER.fullmatch(template)
    return values[alone[1]] if alone and alone[1] else fill(template, values)


def credentials(access: ReadAccess, action: Action) -> dict[str, str]:
    headers = {name: access.secrets.resolve(each) for name, each in action.secret_headers.items()}
    if action.bearer:
        headers["Authorization"] = f"Bearer {access.secrets.resolve(action.bearer)}"
    for references in action.secret_references:
        # Some servers' JSON writes / as \/.
        access.secrets.remember(access.secrets.resolve(references).replace("/", r"\/"))
    for name, text in headers.items():
        if _CONTROL.search(text):
            raise BadCredentials(
                "bad_secret",
                f"The secret for the header {name} holds a line break or a control character.",
                "Store it again without one.",
            )
    return headers
