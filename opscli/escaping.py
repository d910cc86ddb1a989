"""Makes visible the characters that could move the cursor, or hide or reorder text."""

import re

_RANGES = "\x7f-\x9f\xad\u061c\u180e\u200b\u200e\u200f\u2028-\u202e\u2060-\u206f\ufeff\ufff9-\ufffb"
_INVISIBLE = re.compile(f"[\x00-\x09\x0b-\x1f{_RANGES}\U000e0000-\U000e007f]")
_INVISIBLE_IN_JSON = re.compile(f"[{_RANGES}]")


def visible(text: str, *, keep_lines: bool = False) -> str:
    text = _INVISIBLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return text if keep_lines else text.replace("\n", "\\n")


def visible_json(text: str) -> str:
    """Still the same JSON. Its encoder has already escaped the ASCII controls."""
    return _INVISIBLE_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", text)
