"""Before planning: the trusted project, the environment, its limits and the named targets."""

from dataclasses import replace

from opscli.caller import Caller
from opscli.config.inventory import Environment
from opscli.config.location import Location
from opscli.config.secrets import Secrets
from opscli.errors import Invalid, Refused, unknown_name
from opscli.safety.access import Display, Program, ReadAccess, read_refusal
from opscli.safety.command import Request
from opscli.safety.limits import STATEMENT_BYTES, limits_for
from opscli.safety.policy import Policy
from opscli.safety.project import Project, choose_environment, load_project, untrusted
from opscli.safety.scrubbing import ScrubbingDisplay
from opscli.units import Size
from opscli.wording import listed

FIXED_RULES = Policy()  # the limits of a command with no environment


def admit(
    request: Request,
    call_id: str,
    caller: Caller,
    location: Location,
    display: Display,
    program: Program,
) -> ReadAccess:
    command = request.command
    _require_owner(request, caller)
    project = _project(location, required=command.scope != "machine")
    project = project and project.for_principal(caller.principal)
    environment, policy = None, FIXED_RULES
    if project and command.scope == "environment":
        environment = choose_environment(project, request.options.env)
        policy = project.policy_of(environment)
        _require_member(policy, environment, caller)
    elif project and command.scope == "project" and request.options.env:
        project.environment(request.options.env)
    secrets = Secrets(
        caller,
        location.root,
        project.name if project else "",
        project.trusted_command if project else str,
    )
    access = ReadAccess(
        id=call_id,
        command=command,
        options=request.options,
        caller=caller,
        display=ScrubbingDisplay(display, secrets),
        location=location,
        secrets=secrets,
        policy=policy,
        limits=limits_for(policy, command, request.options),
        trusted=project,
        environment=environment,
        _program=program,
    )
    if project and project.drifted and command.scope != "machine":
        access.warn(
            f"{listed(project.drifted, 4)} changed after the project was trusted, so the trusted "
            "snapshot is in use. See: opscli policy diff"
        )
    return access


def _require_owner(request: Request, caller: Caller) -> None:
    command, principal = request.command, caller.principal
    # A grant or a denial has its own rule, the policy's group.
    if not command.administrative or command.words[0] == "approvals":
        return
    on_team = principal.kind != "account"
    if on_team or (caller.separate_account and request.options.applies and not principal.is_owner):
        place = "server" if on_team else "broker"
        hint = f"Ask whoever runs the {place}."
        if on_team:
            hint = "Its owner runs that on the server's machine, with OPSCLI_BROKER=off."
        message = f"Only the {place}'s own account may run {' '.join(command.words)}."
        raise Refused("owner_only", message, hint)


def _require_member(policy: Policy, environment: Environment, caller: Caller) -> None:
    if not policy.admits(caller.principal):
        groups = listed(policy.members, 6) if policy.members else "no group"
        raise Refused(
            "not_a_member",
            f"The policy of {environment.name} admits {groups}, and so not {caller.user}.",
            "Ask whoever runs the server. Your groups: opscli whoami",
        )


def _project(location: Location, *, required: bool) -> Project | None:
    try:
        project = load_project(location)
    except Refused:
        if required:
            raise
        return None  # a damaged snapshot must not stop `policy trust` from replacing it
    if project is None and required:
        raise untrusted(location)
    return project


def with_statement(access: ReadAccess, request: Request) -> tuple[Request, bool]:
    """The request with its SQL in place, and whether the command line hid that SQL."""
    name, options = request.command.statement, request.options
    if name is None:
        return request, False
    values = dict(request.values)
    hidden = values[name] == "-" or not values[name]
    if values[name] == "-":
        values[name] = access.caller.read_stdin(STATEMENT_BYTES)
    elif not values[name] and options.plan:
        from opscli.safety.ledger import stored_plan

        owner, command = access.caller.principal.key, request.command.name
        stored = stored_plan(access.location, options.plan, owner, command, access.env.name)
        values |= {key: stored.get(key) for key in values if values[key] in (None, "", [])}
    values[name] = values[name].removeprefix("\ufeff")
    if not values[name].strip():
        raise Invalid("usage", "No SQL was given.", request.command.example)
    if len(values[name].encode()) > STATEMENT_BYTES:
        message = f"The SQL is over {Size(STATEMENT_BYTES)}."
        raise Invalid("too_large", message, "Send less at a time.")
    return replace(request, values=values), hidden


def with_targets(access: ReadAccess, request: Request) -> tuple[ReadAccess, tuple[str, ...]]:
    """Checks the names that were given. If the policy denies reading them, no handle opens."""
    if access.environment is None:
        return access, ()
    selected = _selected(access, access.env, request)
    judged = selected or _readable(access)
    refusal = read_refusal(access.policy, access.env, request.command.reads_as, judged)
    return replace(access, read_refusal=refusal), selected


def _selected(access: ReadAccess, env: Environment, request: Request) -> tuple[str, ...]:
    kind, parameter = request.command.target_kind, request.command.target_parameter
    if kind is None or parameter is None:
        return ()
    given = request.values[parameter]
    if kind == "database":
        return (env.database(given).name,)
    names = [given] if isinstance(given, str) else list(given or ())
    known = env.targets(kind)
    for name in names:
        service = access.project.inventory.services_in(env.name).get(name)
        if name not in known and service and service.in_cluster and kind != "action":
            hint = f"Name another environment, or declare [env.{env.name}.cluster]."
            raise Invalid("no_cluster", f"{name} runs in a cluster, and {env.name} has none.", hint)
        if name not in known and service and kind != "action":
            raise Invalid(
                "no_hosts",
                f"{name} runs on the role {service.role}, which no host in {env.name} has.",
                f"Name another environment, or give a host under [env.{env.name}.hosts] that role.",
            )
        if name not in known:
            label = "service, database or check" if kind == "check" else kind
            raise unknown_name(label, name, known, env.name)
    return tuple(dict.fromkeys(names or known))


def _readable(access: ReadAccess) -> list[str]:
    """With no target named, a command may start if it may read any; its plan is judged later."""
    command = access.command
    known = access.env.targets(command.target_kind) if command.target_kind else []
    decide = access.policy.decide_read
    return [name for name in known if decide(command.reads_as, [name]).verdict == "allow"] or known
