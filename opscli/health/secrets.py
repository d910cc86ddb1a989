"""Makes the environment's secrets known, so that what hosts print can be redacted."""

from opscli.config.secrets import listed_references, references_in
from opscli.safety.access import ReadAccess


def learn_variables(access: ReadAccess) -> None:
    """Those in the caller's variables, which local commands inherit. Nothing is fetched."""
    writers = [each.write.password for each in access.env.databases.values() if each.write]
    for references in (*references_in(access.env), *writers):
        for reference in listed_references(references):
            if reference.startswith("env:"):
                access.secrets.learn(reference)


def learn_all(access: ReadAccess) -> None:
    """Also asks the keyring and secret commands, but never for a write account's password."""

    def learn() -> None:
        learn_variables(access)
        for references in references_in(access.env):
            access.secrets.learn(references)

    access.resources.once("known secrets", learn)
