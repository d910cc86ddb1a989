"""One bounded request to an OAuth server. It follows no redirect, which could move a token."""

from collections.abc import Mapping
from typing import Any

import httpx2
import msgspec

from opscli.config.addresses import is_private_link
from opscli.errors import Unreachable

SECONDS = 10
_MOST_BYTES = 1_000_000


def fetch(
    url: str, form: Mapping[str, str] | None = None, **options: Any
) -> tuple[int, dict[str, Any]]:
    """The status and the JSON object of a GET or, with `form`, a POST."""
    if not is_private_link(url):
        raise _unusable(url, "it is not an https:// URL")
    body = b""
    try:
        with httpx2.stream(
            "GET" if form is None else "POST",
            url,
            data=form,
            timeout=SECONDS,
            trust_env=url.startswith("https:"),  # a proxy would read plain HTTP
            **options,
        ) as response:
            for chunk in response.iter_bytes():
                if len(body := body + chunk) > _MOST_BYTES:
                    raise _unusable(url, "its answer is too long")
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise _unusable(url, str(error) or type(error).__name__) from error
    try:
        return response.status_code, msgspec.json.decode(body or b"{}", type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError):
        raise _unusable(url, f"it answered {response.status_code}, and not in JSON") from None


def _unusable(url: str, why: str) -> Unreachable:
    return Unreachable(
        "server_unreachable",
        f"Cannot use {url}: {why.rstrip('.')}.",
        "Check the address, and that the server is up.",
    )
