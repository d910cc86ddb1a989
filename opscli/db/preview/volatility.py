"""Expressions that give another answer when the write runs than they gave the preview."""

import re

from opscli.db.preview.phrases import Phrase, key_at

_CHANCE = re.compile(
    r"rand|random\w*|\w*uuid(?:_short|_generate_v[14]\w*|v[47])?|sys_guid|gen_random_\w+|gen_salt"
    r"|nextval|currval|lastval|setval|last_insert_\w+|row_count|found_rows|(?:total_)?changes"
    r"|connection_id|pg_backend_pid|txid_\w+|pg_current_xact_id\w*|rownum"
)
_CHANCE_WORDS = frozenset(("TABLESAMPLE", "NEXTVAL", "SKIP"))
_EFFECTS = re.compile(r"nextval|setval|last_insert_id|get_lock|pg_\w*advisory_\w+|\w*sleep\w*")
_EFFECT_WORDS = frozenset(("NEXT", "NEXTVAL", ":=", "INSERT", "UPDATE", "DELETE", "SHARE", "CALL"))
_CLOCK = re.compile(
    r"now|curdate|curtime|sysdate|\w+_timestamp|timeofday|utc_\w+|unixepoch|age|user|\w+_user"
)
_CLOCK_WORDS = re.compile(r"CURRENT_\w+|LOCALTIME\w*|UTC_\w+|SESSION_USER|SYSDATE")
_CLOCK_TEXT = frozenset(("'now'", "'today'", "'tomorrow'", "'yesterday'"))


def _called(phrase: Phrase, at: int) -> str:
    return phrase[at].text.strip('"`').lower() if key_at(phrase, at + 1) == "(" else ""


def chance_in(phrase: Phrase) -> str:
    """The first thing in it that depends on chance or on the session, if any does."""
    for at, token in enumerate(phrase):
        if _CHANCE.fullmatch(name := _called(phrase, at)) and name != "bin_to_uuid":
            return f"{name}()"
        following = key_at(phrase, at + 1)
        if token.key in _CHANCE_WORDS and (token.key != "SKIP" or following == "LOCKED"):
            return token.key
        if token.kind == "variable" or (token.key in ("NEXT", "PREVIOUS") and following == "VALUE"):
            return token.text
    return ""


def is_repeatable(phrase: Phrase) -> bool:
    """It depends on neither chance, the clock nor the account."""
    return not chance_in(phrase) and not any(
        _CLOCK_WORDS.fullmatch(token.key)
        or _CLOCK.fullmatch(_called(phrase, at))
        or token.text.lower() in _CLOCK_TEXT
        # SQLite's date() and the like mean now.
        or (_called(phrase, at).endswith(("date", "time", "day")) and key_at(phrase, at + 2) == ")")
        for at, token in enumerate(phrase)
    )


def has_effects(phrase: Phrase) -> bool:
    """Running it once more would use up numbers, take locks or change what it finds next."""
    return any(
        _EFFECTS.fullmatch(_called(phrase, at)) or token.key in _EFFECT_WORDS
        for at, token in enumerate(phrase)
    )


def has_unordered_limit(phrase: Phrase) -> bool:
    """A query in it takes some rows and does not say which."""
    ordered = [False]
    for token in phrase:
        if token.key == "(":
            ordered.append(False)
        elif token.key == ")" and len(ordered) > 1:
            ordered.pop()
        elif token.key == "ORDER":
            ordered[-1] = True
        elif token.key in ("LIMIT", "FETCH") and not ordered[-1]:
            return True
    return False
