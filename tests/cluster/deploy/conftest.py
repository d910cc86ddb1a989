import shlex

import pytest

from tests.support.waiting import eventually

MIGRATE = 'deploy = { migrate = ["./migrate"] }'


class Api:
    """The service `api`: opscli's deploy commands, and what the API server holds."""

    def __init__(self, project, cluster):
        self.project, self.cluster = project, cluster

    def create(self, keys="", *, kind="deployment", settle="0s", image="shop:1", **parts):
        self.what = f"{kind}s/api"
        self.cluster.run("api", image, kind=kind, **parts)
        service = self.cluster.service("api", keys, kind, settle)
        self.project.configure(self.cluster.inventory() + service)

    def words(self, line):
        verb, *rest = shlex.split(line)
        return ["deploy", verb, "--env", "prod", "api", *rest]

    def read(self, line):
        return self.project.call(*self.words(line))

    def write(self, line):
        return self.project.call("--write", *self.words(line))

    def deploy(self, image):
        return self.write(f"run --image {image}")

    def pinned(self, line):
        return shlex.split(self.read(f"{line} --dry-run").data["command"])[1:]

    @property
    def container(self):
        return self.cluster.get(self.what)["spec"]["template"]["spec"]["containers"][0]

    def edit(self, **container):
        """As someone with kubectl would."""
        template = {"spec": {"containers": [self.container | container]}}
        self.cluster.patch(self.what, {"spec": {"template": template}})

    def settled(self):
        def done():
            found = self.cluster.get(self.what)
            status, counts = found["status"], ("replicas", "updatedReplicas", "availableReplicas")
            current = status["observedGeneration"] == found["metadata"]["generation"]
            return current and {status.get(each) for each in counts} == {found["spec"]["replicas"]}

        eventually(done)

    def running(self, name="api"):
        """Each pod's image, and whether it is ready."""
        return [
            (
                pod["spec"]["containers"][0]["image"],
                any(each["ready"] for each in pod["status"].get("containerStatuses", ())),
            )
            for pod in self.cluster.pods(name)
        ]

    def migrations(self):
        """The pods that the node was given to run once."""
        pods = self.cluster.node.started[self.cluster.name]
        return [pod for pod in pods if pod["spec"]["restartPolicy"] == "Never"]

    def results(self):
        return [(run["release"], run["result"]) for run in self.read("history").data["history"]]


@pytest.fixture
def api(project, cluster):
    return Api(project, cluster)
