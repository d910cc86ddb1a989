"""Which columns hold credentials, going by their name, their type and their table's name.

A name's last word says what it holds: `reset_token` is a token, and `token_type` is a type.
"""

import re
from functools import lru_cache


def _set(text: str) -> frozenset[str]:
    return frozenset(text.split())


_WORD = re.compile(r"2fa|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# How a value is stored, or which of several it is.
_DIGESTS = _set("hash hashes hashed digest checksum md sha hmac bcrypt crypt crypted")
_FORMS = _DIGESTS | _set("""
    encrypted enc ciphertext cipher iv plain plaintext clear cleartext raw value val data text
    string str json blob bytes bin hex base b pem old new temp tmp previous prev current
    confirmation history v
""")
_SECRETS = _set("""
    password passwords passwd pwd pw pword passphrase passcode passhash pwhash pwdhash secret
    secrets credential credentials creds salt jwt bearer psk apikey privkey mnemonic totp otp
    authorization dsn keytab otep
""")
_RUN_TOGETHER = re.compile(
    r".+(?:password|passwd|pwd|passphrase|secret)|password(?:hash|salt)"
    r"|(?:user|db|admin|smtp|bind|root)(?:pass|pw)"
    r"|(?:api|private|secret|access|auth|sess(?:ion)?|act(?:ivation)?|signing|encryption)key"
    r"|(?:api|o?auth|access|refresh|reset|session|private|login|bearer|security)token"
)
_NUMERIC_SECRETS = _set("pin otp passcode cvv cvc")
# These are credentials after one of the words beside them.
_QUALIFIED = {
    "key": _set("""
        api private priv secret access auth authentication signing signature sign encryption
        encrypted crypt crypto cipher aes hmac master session activation reset recovery license
        licence ssh ssl tls rsa client consumer app application webhook shared stream deploy
        confirmation verification security otp totp mfa 2fa login password pass token server account
        cert certificate jwt dkim
    """),
    "code": _set("""
        backup recovery reset verification verify otp totp auth authorization activation
        confirmation access security mfa 2fa factor login scratch secret pass invitation invite
    """),
    "answer": _set("security secret password recovery"),
    "seed": _set("otp totp mfa 2fa wallet"),
    "phrase": _set("pass seed recovery secret"),
    "verifier": _set("code password oauth"),
    "community": _set("snmp"),
    "cookie": _set("session auth login remember"),
    "header": _set("auth authorization"),
    **dict.fromkeys(["url", "uri"], _set("database db connection redis sqlalchemy mongo amqp")),
    "jwk": _set("private"),
    "auth": _set("key"),
}
_DIGESTED = _set(
    "remember reset activation auth login recovery confirmation session key scratch nt"
)
_WHOLE_NAMES = _set("authentication_string connection_string conn_string security_stamp")
# A token or a pass of another sort.
_OTHER_SORTS = _set("""
    page next prev sync continuation cursor pagination idempotency lock fencing search per max min
    total input output prompt completion num erc nft base quote boarding first second season
    day band high low by map stop eos path delta
""")
# What an application seals without saying what it is, as `encrypted_value`.
_SEALS = _set("encrypted ciphertext secure")
_SEALED = _FORMS | _SEALS | _set("properties extra config settings options payload url salt")
_QUESTIONS = _set("is has use uses require requires needs must can allow show enable force")
_TABLES_OF_SECRETS = _set("token secret credential password apikey otp")
# In a table that is named for one of these, `key` and `code` let someone in.
_WAYS_IN = re.compile(r"t?otp|mfa|2fa|reset|invit(?:e|ation)|.*confirmation|oauth")
_THEIR_CONTENT = _set("key code value hash digest data payload")
_SESSION_CONTENT = _set("""
    id session_id sessionid sess_id sessid sid key data session_data vars payload
""")
_OTHER_SESSIONS = _set("""
    chat conference event game training study class course workout therapy work focus agent
    checkout payment upload import charging parking trading
""")
_ACCOUNTS = _set("user account admin member login customer auth")
_NUMBER = re.compile(r"(?:tiny|small|medium|big)?(?:int(?:eger|\d)?|serial)\b|numeric|decimal")
_NEVER_SECRET = re.compile(
    r"bool|bit\b|date|time|year|interval|enum|set\(|float|double|real|money|tsvector|oid|reg"
    r"|(?:var)?char(?:acter)?(?: varying)?\([12]\)"
)


def words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(4096)
def is_credential(column: str, table: str = "", type_: str = "") -> bool:
    """An unknown table counts as an ordinary one, and an unknown type as text."""
    words, type_ = words_of(column), type_.lower()
    if not words or _NEVER_SECRET.match(type_) or (words[1:] and words[0] in _QUESTIONS):
        return False
    subject = list(words)
    while subject[1:] and subject[-1] in _FORMS:
        subject.pop()
    *qualifiers, head = subject
    if _NUMBER.match(type_):
        return head in _NUMERIC_SECRETS and _OTHER_SORTS.isdisjoint(qualifiers)
    if head in _SECRETS or _RUN_TOGETHER.fullmatch(head) or "_".join(words) in _WHOLE_NAMES:
        return True
    if head in ("token", "tokens", "pass") or head in _NUMERIC_SECRETS:
        return _OTHER_SORTS.isdisjoint(qualifiers[-1:])
    if qualifiers and qualifiers[-1] in _QUALIFIED.get(head.removesuffix("s"), ()):
        return "public" not in qualifiers
    if words[1:] and _SEALED.issuperset(words) and not _SEALS.isdisjoint(words):
        return words[0] != "secure" or "url" not in words
    if words[-1] in _DIGESTS and (subject == ["key"] or head in _DIGESTED - {"key"}):
        return True
    return _is_what_the_table_keeps(words, words_of(table), type_)


def _is_what_the_table_keeps(words: list[str], table: list[str], type_: str) -> bool:
    """As `api_keys.value` is."""
    if not table:
        return False
    table = table[:-1] if table[1:] and table[-1] in ("entity", "table") else table
    *qualifiers, kept = singular = [word.removesuffix("s") for word in table]
    name = "_".join(words)
    if kept == "session":
        is_a_login = _OTHER_SESSIONS.isdisjoint(table[-2:-1])
        return is_a_login and name in _SESSION_CONTENT and type_ != "uuid"
    if name in ("key", "code") and any(map(_WAYS_IN.fullmatch, singular)):
        return "scope" not in singular
    if kept == "variable":
        return name == "value" and not {"ci", "env", "environment"}.isdisjoint(qualifiers)
    if kept in _ACCOUNTS:
        return name == "hash"
    qualified = kept in ("key", "code") and table[-2:-1] and table[-2] in _QUALIFIED[kept]
    of_secrets = kept in _TABLES_OF_SECRETS or _RUN_TOGETHER.fullmatch(kept)
    if qualified or (of_secrets and _OTHER_SORTS.isdisjoint(qualifiers[-1:])):
        return words[-1] in _THEIR_CONTENT and set(words) <= _THEIR_CONTENT | _FORMS
    return False
