"""Makes the environment's secrets known, so that what hosts print can be redacted."""

from opscli.config.secrets import listed_references, references_in
from opscli.config.table import SecretReferences
from opscli.safety.access import ReadAccess, WriteAccess


def learn_variables(access: ReadAccess) -> None:
    """Those in the caller's variables, which local commands inherit. Nothing is fetched."""
    for references in (*references_in(access.env), *_writers(access)):
        for reference in listed_references(references):
            if reference.startswith("env:"):
                access.secrets.learn(reference)


def learn_all(access: ReadAccess) -> None:
    """Also asks the keyring and secret commands, but a read never for a write account's."""

    writes = isinstance(access, WriteAccess)

    def learn() -> None:
        learn_variables(access)
        writers = _writers(access) if writes else []
        for references in (*references_in(access.env), *writers):
            access.secrets.learn(references)

    access.resources.once(("known secrets", writes), learn)


def _writers(access: ReadAccess) -> list[SecretReferences]:
    return [each.write.password for each in access.env.databases.values() if each.write]
