from urllib.parse import urlsplit

import pytest

from opscli.cluster.client import reader, writer
from opscli.cluster.objects import Deployment, Object, Pod
from opscli.cluster.proxies import proxy_for
from opscli.errors import Invalid, LimitReached, OutcomeUnknown, Refused
from opscli.hosts.deadline import Deadline
from tests.support.relay import Relay


class Secret(Object, frozen=True):
    resource = "secrets"


def test_a_read_can_name_no_secret_no_other_namespace_and_no_change(project, cluster, open_access):
    project.configure(cluster.inventory())
    client = reader(open_access())
    with pytest.raises(KeyError):
        client.get(Secret, "db")
    with pytest.raises(Invalid):
        client.get(Pod, "../../default/pods/x")
    with pytest.raises(Refused):
        writer(open_access())
    assert not hasattr(client, "patch")
    assert not cluster.requests()


def test_a_list_is_whole_across_pages(project, cluster, open_access, monkeypatch):
    monkeypatch.setattr("opscli.cluster.client._PAGE", 2)
    cluster.run("api", replicas=5)
    project.configure(cluster.inventory())
    assert [pod.name for pod in reader(open_access()).list(Pod)] == cluster.pod_names("api")


def test_over_a_link_gone_silent_a_read_times_out_and_a_write_is_unknown(
    project, cluster, open_access, monkeypatch
):
    cluster.run("api", replicas=0)
    config = cluster.plane.kubeconfig_of("guest")
    with Relay(cluster.plane.port) as link:
        project.write("kube", config.read_text().replace(f":{cluster.plane.port}", f":{link.port}"))
        project.configure(cluster.inventory().replace(str(config), "kube"))
        client = writer(open_access(write=True))
        connections = [client.endpoint.connect(Deadline(60))]
        assert client.get(Deployment, "api")
        link.silence()
        with pytest.raises(LimitReached):
            client.until(Deadline(0.3)).get(Deployment, "api")
        monkeypatch.setattr(client.endpoint, "connect", lambda _: connections.pop())
        with pytest.raises(OutcomeUnknown):
            client.until(Deadline(0.3)).patch(Deployment, "api", {"spec": {"replicas": 1}})


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("k8s.example.com", "", True),
        ("k8s.example.com", "other.test, example.com", False),
        ("k8s.notexample.com", ".example.com", True),
        ("k8s.example.com:6443", "k8s.example.com:443", True),
        ("10.1.2.3", "10.0.0.0/8", False),
        ("127.0.0.1", "", False),
        ("k8s.example.com", "*", False),
    ],
)
def test_the_proxy_variables_are_read_by_gos_rules(server, no_proxy, proxied):
    environ = {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy}
    assert bool(proxy_for(urlsplit(f"https://{server}"), "", environ)) is proxied
