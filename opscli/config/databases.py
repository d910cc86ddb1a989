"""`[env.NAME.databases.NAME]`."""

from typing import Literal

from opscli.config.table import NamedTable, SecretReferences, Table


class Tls(Table, frozen=True, kw_only=True):
    mode: Literal["verify-full", "verify-ca", "require", "off"] | None = None
    ca: str | None = None


class WriteAccount(Table, frozen=True, kw_only=True):
    """The account that writes use. Its password is fetched only under --write."""

    user: str
    password: SecretReferences = ()


class Database(NamedTable, frozen=True, kw_only=True):
    url: str
    password: SecretReferences = ()
    via: str | None = None
    tls: Tls = Tls()
    write: WriteAccount | None = None
