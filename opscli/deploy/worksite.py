"""The steps of one run on one host. Each is one round trip that begins by checking the lock."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from opscli.deploy import scripts
from opscli.deploy.archive import Archive
from opscli.deploy.deployment import Deployment, Site, Stage
from opscli.deploy.journal import Moving, Record, Serving
from opscli.deploy.scripts import Call, folder_of
from opscli.errors import Failed, OpsError, OutcomeUnknown
from opscli.health.secrets import learn_all
from opscli.hosts.command import HostCommand, Output
from opscli.hosts.shell import OUTPUT_BYTES, shell_for
from opscli.managers import manager_for
from opscli.managers.compose import ComposeManager
from opscli.safety.access import WriteAccess
from opscli.services.lock import Lock
from opscli.services.transition import change
from opscli.services.watchlist import Watchlist
from opscli.wording import shortened


class StepFailed(Failed):
    def __init__(self, site: Site, step: str, cause: str, output: str = "", service: str = ""):
        """`output` is redacted already."""
        super().__init__(
            "deploy_failed",
            f"{step} failed on {site.name}: {cause.rstrip('.')}.",
            "Mend the cause, and run it again.",
        )
        self.site, self.step, self.output, self.service = site, step, output, service

    @property
    def cut_off(self) -> bool:
        """The host could not be reached, or stopped answering."""
        cause = self.__cause__
        return isinstance(cause, OpsError) and cause.code != "write_timeout"


@dataclass
class Worksite:
    access: WriteAccess
    lock: Lock
    deployment: Deployment
    site: Site
    previous: str | None
    # Both are set before the step is sent, since a lost answer does not mean that it did not run.
    out_of_service: bool = False
    switched: bool = False
    missing: list[str] = field(default_factory=list)  # shared paths whose links lead nowhere

    def show(self, text: str) -> None:
        self.access.display.progress(self.site.name, text)

    def note(self, *records: Record) -> None:
        self.run("record", [_noting(record) for record in records])

    def upload(self, archive: Archive, first: Record, litter: Sequence[str]) -> None:
        release = archive.release
        ready: list[Call] = [("mark_ready", release, archive.digest)]
        calls: list[Call] = [
            ("lay_out",),
            ("prune", *litter),
            _noting(first),
            ("discard", release),
            ("receive", release, archive.digest, archive.tar_flag),
            ("share", release, *self.site.shared),
            *([] if self.site.hooks["prepare"] else ready),
        ]
        timeout = self.deployment.settings.upload_timeout
        self._heed(self.run("upload", calls, timeout=timeout, stdin=archive.chunks()))
        if self.site.hooks["prepare"]:
            self._hooks("prepare", release, then=ready)

    def drain(self, release: str) -> None:
        if self.site.hooks["drain"]:
            self._hooks("drain", release, first=[_noting(Moving(run=self.access.id))])

    def switch(self, release: str) -> None:
        self.run("switch", [_noting(Moving(run=self.access.id)), ("switch", folder_of(release))])

    def restart(self, waived: Mapping[str, Sequence[str]], watchlist: Watchlist) -> None:
        for service in self.site.services:
            step, host = f"restart {service.name}", self.site.host
            self.show(f"{step}, and watch its health")
            guard = self.lock.guard(service, host, step)
            outcome = change(
                self.access, service, host, "restart", guard=guard, ignore=waived[service.name]
            )
            if not outcome.ok:
                raise StepFailed(self.site, step, outcome.detail, service=service.name)
            watchlist.add(service, host, outcome.instance, waived[service.name])

    def undrain(self, release: str) -> None:
        serving = Serving(run=self.access.id, release=release)
        if self.site.hooks["undrain"]:
            self._hooks("undrain", release, then=[_noting(serving)])
        else:
            self.note(serving)
        self.out_of_service = False
        self.show(f"serving {release}")

    def prune(self, releases: Sequence[str], first: Record) -> None:
        calls = [_noting(first), ("prune", *releases)]
        self._heed(self.run("prune", calls, timeout=self.deployment.settings.hook_timeout))

    def run(
        self,
        step: str,
        calls: Sequence[Call],
        *,
        release: str = "",
        timeout: float | None = None,
        stdin: bytes | Iterable[bytes] = b"",
        what: str = "it",
    ) -> Output:
        """Raises StepFailed, from the host's own error if the step did not end."""
        if step not in ("record", "prune"):
            self.show(step)
        command = HostCommand(
            effect="write",
            script=self.guarded(step, calls),
            argv=(self.site.path,),
            variables=self._told(release) if release else {},
            stdin=stdin,
            keep="tail",
        )
        before = self.out_of_service, self.switched
        self.out_of_service |= step in ("drain", "switch")
        self.switched |= step == "switch"
        try:
            output = shell_for(self.access, self.site.host).run(command, timeout)
        except OpsError as error:
            printed = str(error.details.get("output", ""))
            if not isinstance(error, OutcomeUnknown):  # it never reached the host
                self.out_of_service, self.switched = before
            raise StepFailed(self.site, step, error.message, printed) from error
        if not output.ok:
            learn_all(self.access)
            printed = output.tail(40, OUTPUT_BYTES)
            raise StepFailed(self.site, step, f"{what} exited {output.status}", printed)
        return output

    def script_of(self, hook: str, release: str) -> str:
        shell, folder = (
            shell_for(self.access, self.site.host),
            f"{self.site.path}/{folder_of(release)}",
        )
        managers = (manager_for(service, shell) for service in self.site.services)
        naming = (each.naming_project() for each in managers if isinstance(each, ComposeManager))
        return next(naming, "") + shell.declared(
            hook, self.deployment.name, use="write", cwd=folder
        )

    def guarded(self, step: str, calls: Sequence[Call]) -> str:
        guard = self.lock.guard(self.deployment.service, self.site.host, step)
        return guard + scripts.script(calls)

    def _hooks(
        self, stage: Stage, release: str, first: Sequence[Call] = (), then: Sequence[Call] = ()
    ) -> None:
        hooks, timeout = self.site.hooks[stage], self.deployment.settings.hook_timeout
        for number, hook in enumerate(hooks, start=1):
            calls = [
                *(first if number == 1 else ()),
                ("hook", folder_of(release), self.script_of(hook, release)),
                *(then if number == len(hooks) else ()),
            ]
            what = f"`{shortened(hook, 120)}`"
            self.run(stage, calls, release=release, timeout=timeout, what=what)

    def _heed(self, output: Output) -> None:
        for line in output.stdout.splitlines():
            match line.partition(" "):
                case "missing", _, name:
                    self.missing.append(name)
                case "stuck", _, name:
                    self.access.warn(f"releases/{name} on {self.site.name} could not be removed.")

    def _told(self, release: str) -> dict[str, str]:
        return {
            "OPSCLI_RELEASE": release,
            "OPSCLI_PREVIOUS_RELEASE": self.previous or "",
            "OPSCLI_HOST": self.site.name,
            "OPSCLI_ENV": self.deployment.env,
            "OPSCLI_SERVICE": self.deployment.name,
            "OPSCLI_HOST_SERVICES": " ".join(service.name for service in self.site.services),
        }


def _noting(record: Record) -> Call:
    return "note", record.line()
