"""Inventories for the tests of services and health."""

import pytest


class Stack:
    """`worker` needs `api`, which needs `cache`: real programs under supervisord, over SSH.

    `api` runs on web1 and web2, and is sick while `cache` is down. The others run on jobs1.
    """

    def __init__(self, project, ssh, supervisors):
        self.project, self.ssh, self.supervisors = project, ssh, supervisors
        self.hosts = {name: ssh.host(name) for name in ("web1", "web2", "jobs1")}
        self.ports = {name: supervisors.free_port() for name in ("web1", "web2", "cache", "worker")}
        self.daemons = {
            name: supervisors.start(name, api=self._app(name, needs=["cache"]))
            for name in ("web1", "web2")
        }
        self.daemons["jobs1"] = supervisors.start(
            "jobs1", cache=self._app("cache"), worker=self._app("worker", needs=["web1"])
        )
        self.configure()
        for port in self.ports.values():
            supervisors.eventually(lambda port=port: supervisors.fetch(port))

    def folder(self, name):
        return self.supervisors.folder / f"app-{name}"

    def configure(self, *, settle="0.1s", start_timeout="20s", more="", policy=None):
        def service(name, role, needs, port):
            return f"""
                [services.{name}]
                role = "{role}"
                needs = {needs}
                manager = {{ kind = "supervisor", program = "{name}", config = "{{{{conf}}}}" }}
                settle = "{settle}"
                start_timeout = "{start_timeout}"
                checks = [{{ http = "http://127.0.0.1:{port}/health", contains = "ok" }}]
            """

        hosts = "".join(
            host.line(
                ["jobs" if name == "jobs1" else "web"],
                conf=str(self.daemons[name].config),
                port=self.ports.get(name, 0),
            )
            for name, host in self.hosts.items()
        )
        self.project.configure(
            f'project = "shop"\ndefault_env = "prod"\n{self.ssh.setting}\n'
            + service("worker", "jobs", ["api"], self.ports["worker"])
            + service("api", "web", ["cache"], "{{port}}")
            + service("cache", "jobs", [], self.ports["cache"])
            + f"\n[env.prod.hosts]\n{hosts}\n{more}",
            policy,
        )

    def pids(self):
        web = {name: self.daemons[name].pid("api") for name in ("web1", "web2")}
        return web | {name: self.daemons["jobs1"].pid(name) for name in ("cache", "worker")}

    def _app(self, name, needs=()):
        self.folder(name).mkdir()
        ports = [self.ports[need] for need in needs]
        return self.supervisors.app(self.ports[name], self.folder(name), ports)


@pytest.fixture
def stack(project, ssh, supervisors):
    return Stack(project, ssh, supervisors)


@pytest.fixture
def here(project):
    """`here(tables)` configures `project` with one local host, `here`, in the role `web`."""

    def configure(tables, variables="", policy=None):
        host = f'here = {{ local = true, roles = ["web"], vars = {{ {variables} }} }}'
        project.configure(
            f'project = "shop"\ndefault_env = "prod"\n[env.prod.hosts]\n{host}\n{tables}', policy
        )
        return project

    return configure
