"""`secrets set|list|delete`. Nothing here shows a secret."""

from contextlib import suppress

from opscli.config.keyring import Keyring
from opscli.config.parsing import parse_toml
from opscli.config.secrets import SECRET_BYTES, listed_references, without_line_end
from opscli.config.validation import secret_references
from opscli.errors import BadCredentials, Invalid, unknown_name
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Plan, Result, Step, WritePlan, reading
from opscli.safety.project import read_settings


def _references(access: ReadAccess) -> dict[str, list[str]]:
    """Each reference in the trusted inventory, and the keys that use it."""
    users: dict[str, list[str]] = {}
    env = access.options.env
    for key, references, _ in secret_references(access.project.inventory) if access.trusted else ():
        if env is None or key.startswith((f"env.{env}.", "actions.")):
            for reference in listed_references(references):
                users.setdefault(reference, []).append(key)
    return users


def _keyring_names(access: ReadAccess) -> list[str]:
    kind = "keyring:"
    return [each.removeprefix(kind) for each in _references(access) if each.startswith(kind)]


def plan_list(access: ReadAccess) -> Plan:
    def state(reference: str) -> str:
        if reference.startswith("command:"):
            return "not run"
        try:
            access.secrets.resolve(reference)
        except BadCredentials as error:
            if error.code == "no_keyring":
                access.warn(f"{error.message} {error.hint}")
            return "missing"
        return "set"

    def run(access: ReadAccess) -> Result:
        rows = [
            {"reference": reference, "state": state(reference), "used_by": keys}
            for reference, keys in _references(access).items()
        ]
        return Result({"secrets": rows, "total": len(rows)}, listing="secrets")

    return reading("List the secret references", "secrets", run)


def _project_name(access: ReadAccess) -> str:
    """Secrets are set before the first trust too, and while a typed password bars it."""
    if access.trusted:
        return access.project.name
    name = None
    for file, content in read_settings(access.location).files.items():
        name = name if "/" in file else parse_toml(content, file).get("project", name)
    if not isinstance(name, str):
        raise Invalid("invalid_config", "opscli.toml names no project.", 'Add project = "NAME".')
    return name


def plan_set(access: ReadAccess, name: str) -> Plan:
    project, name = _project_name(access), name.removeprefix("keyring:")

    def run(access: WriteAccess) -> Result:
        caller, keyring = access.caller, Keyring(project)
        keyring.get(name)  # with no keyring, say so before anyone types a password
        if caller.stdin.isatty():
            secret = ask_secret(access, f"Secret for {name}: ")
        else:
            secret = without_line_end(caller.read_stdin(SECRET_BYTES))
        if not secret:
            hint = "Type it at the prompt, or send it on stdin."
            raise Invalid("empty_secret", "The secret is empty.", hint)
        keyring.set(name, access.secrets.remember(secret))
        if access.trusted and name not in _keyring_names(access):
            access.warn(f'Nothing trusted refers to it yet. In opscli.toml, use "keyring:{name}".')
        return Result({"reference": f"keyring:{name}"}, headline=f"Stored {name}.", text=[])

    step = Step(f"Store {name} in the keyring for {project}", "keyring", "write")
    return WritePlan(steps=[step], because="This changes the keyring", run=run)


def ask_secret(access: ReadAccess, prompt: str) -> str:
    with suppress(KeyboardInterrupt):
        return access.caller.ask(prompt, hidden=True)
    raise Invalid("empty_secret", "No secret was typed. Nothing changed.", "Run it again.")


def plan_delete(access: ReadAccess, name: str) -> Plan:
    project, name = _project_name(access), name.removeprefix("keyring:")

    def run(access: WriteAccess) -> Result:
        keyring = Keyring(project)
        if keyring.get(name) is None:
            raise unknown_name("stored secret", name, set(_keyring_names(access)) - {name})
        keyring.delete(name)
        return Result({"reference": f"keyring:{name}"}, headline=f"Deleted {name}.", text=[])

    step = Step(f"Delete {name} from the keyring for {project}", "keyring", "write")
    return WritePlan(steps=[step], because="This changes the keyring", run=run)
