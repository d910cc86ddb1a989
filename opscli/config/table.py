"""The bases of every table in the TOML files."""

import msgspec

# The loader fills this key with the table's own name. No one types it, and schemas leave it out.
NAME_KEY = "$name"

# One secret reference, or several that are tried in order.
SecretReferences = str | tuple[str, ...]


class Table(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A subclass checks itself in `__post_init__`: a ValueError there names the file and key."""


class NamedTable(Table, frozen=True, kw_only=True):
    name: str = msgspec.field(default="", name=NAME_KEY)
