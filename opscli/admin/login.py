"""`login`, `logout` and `whoami`."""

from contextlib import suppress

from opscli.errors import Interrupted, Invalid, OpsError, Refused
from opscli.safety.access import ReadAccess, WriteAccess
from opscli.safety.plan import Plan, Result, Step, WritePlan, reading
from opscli.team import logins
from opscli.team.protocol import SIGN_IN_SECONDS
from opscli.units import Duration
from opscli.wording import listed


def plan_login(access: ReadAccess, url: str, device: bool) -> Plan:
    _require_own_machine(access)
    url, caller = logins.checked_url(url), access.caller

    def run(access: WriteAccess) -> Result:
        from opscli.team import login_flows, renewal

        flow = login_flows.on_another_device if device else login_flows.in_browser
        try:
            tokens = flow(url, caller, access.options.timeout or SIGN_IN_SECONDS)
        except KeyboardInterrupt:
            raise Interrupted("interrupted", "No one was signed in.", "Run it again.") from None
        with suppress(OpsError):  # an earlier login ends by itself in time
            renewal.give_up(url, caller.environ)
        if not renewal.store(url, caller.environ, tokens):
            lasts = Duration(tokens.expires_in)
            access.warn(f"With no keyring here this login cannot renew itself. It lasts {lasts}.")
        renewal.remember(caller.environ, logins.project_of(caller.environ, str(caller.cwd)), url)
        if (broker := caller.environ.get("OPSCLI_BROKER") or "auto").rstrip("/") not in (
            "auto",
            url,
        ):
            access.warn(f"Calls follow OPSCLI_BROKER={broker} for as long as that is set.")
        data = {"name": tokens.name, "groups": tokens.groups, "server": url}
        headline = f"Signed in as {tokens.name}. This project's calls now go to {url}."
        return Result(data, headline=headline, text=[])

    step = Step(f"Sign in, and send this project's calls to {url}", url, "write")
    return WritePlan(steps=[step], because="A login stores a token", run=run)


def plan_logout(access: ReadAccess, forget: bool) -> Plan:
    _require_own_machine(access)
    environ, cwd = access.caller.environ, str(access.caller.cwd)
    url = logins.server_for(environ, cwd) or logins.server_for(
        {**environ, "OPSCLI_BROKER": "auto"}, cwd
    )
    if url is None:
        raise Invalid("no_server", "This project uses no team server.", "opscli whoami")

    def run(access: WriteAccess) -> Result:
        from opscli.team import renewal

        try:
            revoked = renewal.give_up(url, environ)
        except OpsError as error:
            if error.code in ("system_error", "no_keyring"):
                raise
            revoked = False
            access.warn(f"The login is deleted here, but was not revoked. {error.message}")
        if forget:
            renewal.forget(environ, url)
        then = "Calls now run on this machine." if forget else "To leave it too, add --forget."
        data = {"server": url, "revoked": revoked, "forgotten": forget}
        return Result(data, headline=f"Signed out of {url}. {then}", text=[])

    step = Step(f"Revoke and delete the login at {url}", url, "write")
    return WritePlan(steps=[step], because="This ends a login", run=run)


def plan_whoami() -> Plan:
    def run(access: ReadAccess) -> Result:
        who = access.caller.principal
        data: dict[str, object] = {"name": who.name, "kind": who.kind, "groups": list(who.groups)}
        data |= {"profile": who.profile} if who.profile else {}
        groups = f", in {listed(who.groups)}" if who.groups else ""
        where = f"on {who.server}" if who.server else "with no team server"
        headline = f"{who.name} ({who.kind}{groups}) {where}."
        return Result({**data, "server": who.server}, headline=headline, text=[])

    return reading("Say who is calling", "whoami", run)


def _require_own_machine(access: ReadAccess) -> None:
    if access.caller.separate_account:
        raise Refused(
            "not_through_broker",
            "A login belongs on the caller's own machine.",
            "Run it from a shell there.",
        )
