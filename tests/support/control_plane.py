"""A real Kubernetes control plane on loopback: etcd, API server, controllers and scheduler."""

import base64
import http.client
import json
import secrets
import shutil
import ssl
import subprocess
import tempfile
from pathlib import Path

from tests.support.databases import INSTALLED, unused_port
from tests.support.waiting import eventually

PROGRAMS = INSTALLED / "kubernetes/bin"
# admin and node may do anything. The others have only what a namespace grants them.
USERS = {
    "admin": "system:masters",
    "node": "system:masters",
    "reader": "",
    "writer": "",
    "guest": "",
}
CONTROLLERS = """deployment replicaset statefulset daemonset job garbagecollector resourcequota
    nodelifecycle serviceaccount namespace ttl-after-finished"""
AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["ResponseStarted", "ResponseComplete"],
    "rules": [{"level": "None", "users": ["node", "system:apiserver"]}, {"level": "Metadata"}],
}


class ApiError(Exception):
    def __init__(self, status, body):
        super().__init__(status, body)
        self.status = status


class ControlPlane:
    """For a real node, start one of its own: a stand-in would play that node's pods too."""

    def __init__(self, node_grace="24h"):
        assert PROGRAMS.is_dir(), "Kubernetes is not installed: run make test"
        self.folder = Path(tempfile.mkdtemp(prefix="opscli-k8s-", dir="/tmp"))
        self.port = unused_port()
        self.url = f"https://127.0.0.1:{self.port}"
        self.ca, self.key = self.folder / "tls.crt", self.folder / "tls.key"
        self.tokens = {user: secrets.token_hex(16) for user in USERS}
        # The reader's too. kubectl looks inside an ID token for its expiry.
        claims = base64.urlsafe_b64encode(b'{"exp": 4000000000}').decode().rstrip("=")
        self.id_token = f"e30.{claims}.{secrets.token_hex(8)}"
        self.audit_log = self.folder / "audit.log"
        self._node_grace = node_grace
        self._processes = []

    def __enter__(self):
        try:
            self._write_files()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
        shutil.rmtree(self.folder)

    def kubeconfig(self):
        """As a dict, with a context of the same name for each user."""
        server = {
            "server": self.url,
            "certificate-authority-data": base64.b64encode(self.ca.read_bytes()).decode(),
        }
        return {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": user, "user": {"token": self.tokens[user]}} for user in USERS],
            "contexts": [
                {"name": user, "context": {"cluster": "test", "user": user}} for user in USERS
            ],
        }

    def kubeconfig_of(self, user):
        return self.folder / f"{user}.conf"

    def open(self, method, path, body=None, user="admin"):
        connection = http.client.HTTPSConnection("127.0.0.1", self.port, context=self._tls)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self.tokens[user]}", "Content-Type": kind}
        headers["Connection"] = "close"
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        return connection.getresponse()

    def request(self, method, path, body=None, user="admin"):
        with self.open(method, path, body, user) as response:
            content = response.read()
        if response.status >= 300:
            raise ApiError(response.status, content)
        return json.loads(content)

    def answers(self, path, user="admin"):
        with self.open("GET", path, user=user) as response:
            return response.status == 200

    def openssl(self, words):
        subprocess.run(
            ["openssl", *words.split()], cwd=self.folder, check=True, capture_output=True
        )

    def _write_files(self):
        self.openssl(
            "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=test "
            "-addext subjectAltName=IP:127.0.0.1,DNS:api.test -keyout tls.key -out tls.crt"
        )
        self.openssl("ecparam -name prime256v1 -genkey -noout -out accounts.key")
        rows = [f"{self.tokens[user]},{user},{user},{group}\n" for user, group in USERS.items()]
        rows.append(f"{self.id_token},reader,reader\n")
        (self.folder / "tokens.csv").write_text("".join(rows).replace(",\n", "\n"))
        (self.folder / "audit.json").write_text(json.dumps(AUDIT_POLICY))
        for user in USERS:
            config = self.kubeconfig() | {"current-context": user}
            self.kubeconfig_of(user).write_text(json.dumps(config))
        self._tls = ssl.create_default_context(cafile=self.ca)

    def _start(self):
        store, peer = (f"http://127.0.0.1:{unused_port()}" for _ in range(2))
        self._run(
            f"""etcd --data-dir etcd --listen-client-urls {store} --advertise-client-urls {store}
            --listen-peer-urls {peer} --initial-advertise-peer-urls {peer}
            --initial-cluster default={peer} --heartbeat-interval 20 --election-timeout 200"""
        )
        # With etcd 3.4, watches that the API server serves from its cache die.
        self._run(
            f"""kube-apiserver --etcd-servers {store} --watch-cache=false --secure-port {self.port}
            --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --endpoint-reconciler-type none
            --tls-cert-file tls.crt --tls-private-key-file tls.key --client-ca-file tls.crt
            --token-auth-file tokens.csv --authorization-mode RBAC
            --service-cluster-ip-range 10.96.0.0/16 --service-account-issuer {self.url}
            --service-account-key-file accounts.key --service-account-signing-key-file accounts.key
            --disable-admission-plugins ServiceAccount,TaintNodesByCondition
            --kubelet-preferred-address-types Hostname --enable-priority-and-fairness=false
            --audit-policy-file audit.json --audit-log-path audit.log --audit-log-maxsize 2000"""
        )
        eventually(lambda: self.answers("/readyz"), 180)
        shared = "--kubeconfig node.conf --secure-port 0 --leader-elect=false"
        shared += " --kube-api-qps 500 --kube-api-burst 500"
        # A stand-in node sends no heartbeat: it is ready until a test says otherwise.
        self._run(
            f"""kube-controller-manager {shared} --controllers {",".join(CONTROLLERS.split())}
            --node-monitor-period 500ms --node-monitor-grace-period {self._node_grace}
            --flex-volume-plugin-dir {self.folder}/flex"""
        )
        self._run(f"kube-scheduler {shared}")
        eventually(lambda: self.answers("/api/v1/namespaces/default/serviceaccounts/default"), 180)

    def _run(self, line):
        name, *words = line.split()
        with (self.folder / f"{name}.log").open("wb") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            process = subprocess.Popen([PROGRAMS / name, *words], cwd=self.folder, **streams)
        self._processes.append(process)
