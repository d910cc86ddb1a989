"""Templates and static files. Whatever a template prints is text, with nothing in it hidden."""

import re
import time
from importlib.resources import files
from typing import Any

import jinja2
from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from opscli.wording import counted, timestamp

_STATIC = {"page.css": "text/css", "page.js": "text/javascript", "icon.svg": "image/svg+xml"}
_UNUSUAL = re.compile(r"[^\t\n\x20-\x7e]")
# Unicode calls these printable, and they draw nothing: fillers, joiners, variation selectors.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0\ufffc"
    "\U000e0100-\U000e01ef]"
)


def as_text(value: Any) -> Any:
    """Escapes it, and names each character that could hide or reorder its neighbours."""

    def named(found: re.Match[str]) -> str:
        if found[0].isprintable() and not _BLANK.match(found[0]):
            return found[0]
        return f"<mark>U+{ord(found[0]):04X}</mark>"

    if isinstance(value, Markup):
        return value
    return Markup(_UNUSUAL.sub(named, str(escape(value)).replace("\r\n", "\n")))


def span(seconds: float) -> str:
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
        if seconds >= length * (1 if unit == "minute" else 2):
            return counted(round(seconds / length), unit)
    return "under a minute"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    finalize=as_text,
    undefined=jinja2.StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters |= {
    "ago": lambda at: f"{span(time.time() - at)} ago" if time.time() - at >= 60 else "just now",
    "left": lambda at: span(at - time.time()),
    "timestamp": timestamp,
}


def rendered(template: str, **values: Any) -> Response:
    return HTMLResponse(_templates.get_template(template).render(values))


async def static_file(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _STATIC:
        return Response(status_code=404)
    return Response((files(__package__) / "static" / name).read_bytes(), media_type=_STATIC[name])
