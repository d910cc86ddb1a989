"""A guest that runs real containers: under Docker and Podman, and as a node of a control plane.

Every image is a static busybox under a name at localhost. The guest reaches no registry.
"""

import hashlib
import io
import json
import shutil
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.support.cluster import Namespace
from tests.support.control_plane import PROGRAMS, ControlPlane
from tests.support.databases import INSTALLED, unused_port
from tests.support.vm import Machine, booted, image
from tests.support.waiting import eventually

# The API server finds a kubelet by its node's name, and QEMU forwards that port.
NODE = "localhost"
# Nothing listens on this port of the guest.
UNPULLABLE = "127.0.0.1:9/shop:2"
TRACEBACK = """echo 'Traceback (most recent call last):' >&2
echo "KeyError: 'PAYMENTS_URL'" >&2; sleep 1; echo shutting down; exit 3"""
SERVE = "echo started; trap exit TERM; httpd -f -p 8080 -h /www & wait"
# What localhost/shop:TAG runs.
IMAGES = {"1": SERVE, "2": SERVE, "crash": TRACEBACK, "pause": "exec sleep 2000000000"}
_TOOLS = "sh sleep httpd cat echo dd wget test touch rm hostname nc"

_JOIN = r"""
set -e
mkdir -p /etc/cni/pods
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/shop:pause"
cni.bin_dir = "/usr/lib/cni"
cni.conf_dir = "/etc/cni/pods"
disable_apparmor = true
END
cat >/etc/cni/pods/bridge.conflist <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "pods0",
 "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.77.0.0/24"}}]}
END
cat >/etc/kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
port: $port
cgroupDriver: cgroupfs
resolvConf: ""
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
runtimeRequestTimeout: 10m
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
END
cat >/etc/systemd/system/kubelet.service <<END
[Service]
ExecStart=/mnt/kubelet --config /etc/kubelet.yaml --kubeconfig /etc/node.conf \
  --hostname-override localhost --node-ip 10.0.2.15 --housekeeping-interval 60s
END
systemctl daemon-reload
systemctl restart containerd
ctr -n k8s.io images import /mnt/images.tar
systemctl start kubelet
"""


def tarball(files, links=()):
    """`files` maps each name to its bytes. `links` lead to busybox."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as tar:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(content), 0o755
            tar.addfile(entry, io.BytesIO(content))
        for name in links:
            entry = tarfile.TarInfo(f"bin/{name}")
            entry.type, entry.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(entry)
    return packed.getvalue()


def _images():
    """As `docker save` would write them."""
    content = {"bin/busybox": (image() / "busybox").read_bytes(), "www/index.html": b"hello\n"}
    layer = tarball(content, _TOOLS.split())
    rootfs = {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]}
    files, manifest = {"layer.tar": layer}, []
    for tag, script in IMAGES.items():
        run = {"Cmd": ["sh", "-c", script], "Env": ["PATH=/bin", f"TAG={tag}"]}
        config = {"architecture": "amd64", "os": "linux", "config": run, "rootfs": rootfs}
        files[f"{tag}.json"] = json.dumps(config).encode()
        tags = [f"localhost/shop:{tag}"]
        manifest.append({"Config": f"{tag}.json", "RepoTags": tags, "Layers": ["layer.tar"]})
    return tarball(files | {"manifest.json": json.dumps(manifest).encode()})


@dataclass
class Guest:
    vm: Machine
    kubelet_port: int


@contextmanager
def guest_in(folder):
    files, port = folder / "files", unused_port()
    files.mkdir()
    shutil.copy(PROGRAMS / "kubelet", files)
    shutil.copy(INSTALLED / "compose/bin/docker-compose", files)
    (files / "images.tar").write_bytes(_images())
    with booted(folder, files=files, forward=port) as machine:
        # Otherwise each login starts a systemd of its own, which is slow under emulation.
        machine.ssh("loginctl enable-linger root admin")
        yield Guest(machine, port)


@contextmanager
def joined(guest):
    """A control plane whose one node is the guest."""
    vm = guest.vm
    with ControlPlane(node_grace="60s") as plane, vm.reaching(plane.port):
        try:
            config = plane.kubeconfig_of("node").read_text()
            vm.ssh(f"echo '{config}' >/etc/node.conf; port={guest.kubelet_port}{_JOIN}")
            eventually(lambda: node_is_ready(plane), 600)
            yield plane
        finally:
            vm.ssh("systemctl stop kubelet")


def in_prod(project, *argv):
    """With time enough for an emulated machine."""
    verb = 3 if argv[0] == "--write" else 2
    return project.call(*argv[:verb], "--env", "prod", *argv[verb:], "--timeout", "60s")


def node_is_ready(plane):
    return any(
        (condition["type"], condition["status"]) == ("Ready", "True")
        for node in plane.request("GET", "/api/v1/nodes")["items"]
        if not node["spec"].get("taints")
        for condition in node["status"].get("conditions", ())
    )


@pytest.fixture(scope="session")
def guest(tmp_path_factory):
    with guest_in(tmp_path_factory.mktemp("guest")) as running:
        yield running


@pytest.fixture(scope="module")
def real_control_plane(guest):
    with joined(guest) as plane:
        yield plane


@pytest.fixture
def pods(real_control_plane):
    """As `cluster`, with a real kubelet."""
    namespace = Namespace(real_control_plane)
    yield namespace
    real_control_plane.request("DELETE", f"/api/v1/namespaces/{namespace.name}")
    namespace.audit()
