"""Status and health in a real control plane with a stand-in node, beside kubectl."""

import time

from benchmarks.bench import WARM, data_of
from benchmarks.timing import Contender, process
from tests.support.cluster import Namespace
from tests.support.control_plane import PROGRAMS, ControlPlane
from tests.support.stand_in_node import StandInNode
from tests.support.waiting import eventually

KUBECTL, MCP = "kubectl", "opscli, MCP"
SERVICES = ("api", "worker")


def status(bench):
    with ControlPlane() as plane, StandInNode(plane) as node:
        for pods in (10, 200 if bench.quick else 2000):
            namespace = Namespace(plane, node)
            _fill(namespace, pods // len(SERVICES))
            bench.project.configure(namespace.inventory(*SERVICES))
            _race(bench, namespace, pods)


def _fill(namespace, replicas):
    def all_ready():
        time.sleep(1)
        states = (namespace.get(f"deployments/{name}")["status"] for name in SERVICES)
        return all(state.get("availableReplicas") == replicas for state in states)

    for name in SERVICES:
        namespace.run(name, replicas=replicas, wait=False)
    eventually(all_ready, 1800)


def _race(bench, namespace, pods):
    def all_run(output):
        return sum(row["ready"] for row in data_of(output)["services"]) == pods

    def healthy(output):
        return data_of(output)["status"] == "ok"

    place = ["--kubeconfig", namespace.plane.kubeconfig_of("reader"), "--namespace", namespace.name]
    peer = [PROGRAMS / "kubectl", *place, "get", "deployments,pods"]
    with bench.mcp_server() as server:
        contenders = bench.opscli(["services", "status"], all_run) | {
            MCP: Contender(lambda: server.call("services", {"verb": "status"}), all_run),
            "health, warm": bench.opscli(["health"], healthy)[WARM],
            KUBECTL: process(peer, bench.off, lambda output: output.count("Running") == pods),
        }
        work = f"services status, {pods:,} pods"
        times = bench.race(work, contenders, rounds=40, budget=8)
    for ours in (WARM, MCP):
        bench.targets.faster(work, times, ours, KUBECTL, 2)
