"""Takes the secrets that a call has met out of all that it shows, whichever command shows it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import msgspec

from opscli.config.secrets import REDACTED, Secrets
from opscli.safety.access import Display
from opscli.safety.plan import Result

_encode = msgspec.json.Encoder(enc_hook=str).encode


def scrubbed(result: Result, secrets: Secrets) -> Result:
    parts = ("data", "headline", "text", "verbatim", "audit")
    shown = {part: getattr(result, part) for part in parts}
    clean = without_secrets(shown, secrets)
    return result if clean is shown else replace(result, **clean)


def without_secrets(value: Any, secrets: Secrets) -> Any:
    """`value` itself if it holds none, which one search of its JSON tells."""
    if not (known := secrets.distinctive):
        return value
    encoded = _encode(value)
    present = [secret for secret in known if _encode(secret)[1:-1] in encoded]

    def clean(each: Any) -> Any:
        if isinstance(each, str):
            for secret in present:
                each = each.replace(secret, REDACTED)
        elif isinstance(each, Mapping):
            return {clean(key): clean(inner) for key, inner in each.items()}
        elif isinstance(each, list | tuple):
            return list(map(clean, each))
        return each

    return clean(value) if present else value


@dataclass(frozen=True)
class ScrubbingDisplay:
    display: Display
    secrets: Secrets

    def progress(self, subject: str, text: str) -> None:
        self.display.progress(subject, without_secrets(text, self.secrets))

    def live(self, result: Result) -> None:
        self.display.live(scrubbed(result, self.secrets))

    def ask(self, shown: Result, question: str) -> str:
        return self.display.ask(scrubbed(shown, self.secrets), question)

    def debug(self, event: str, **facts: object) -> None:
        self.display.debug(event, **without_secrets(facts, self.secrets))
