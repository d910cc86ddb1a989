import argparse
import os
import platform
import sys
import time

from benchmarks import cluster, databases, features, hosts, locks, team
from benchmarks.bench import Bench

JOBS = {
    "startup": databases.startup,
    "mcp": databases.mcp,
    "export": databases.export,
    "hosts": hosts.status,
    "deploy": hosts.deploy,
    "team": team.reads,
    "cluster": cluster.status,
    "features": features.measure,
    "locks": locks.waits,
}


def main():
    parser = argparse.ArgumentParser("python -m benchmarks")
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"{', '.join(JOBS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="fewer runs and smaller inputs")
    options = parser.parse_args()
    if unknown := set(options.jobs) - JOBS.keys():
        parser.error(f"no such job: {', '.join(sorted(unknown))}")
    sys.stdout.reconfigure(line_buffering=True)
    print(
        f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"Python {platform.python_version()}, load {os.getloadavg()[0]:.1f}"
    )
    started = time.monotonic()
    with Bench(quick=options.quick) as bench:
        for name in options.jobs or JOBS:
            JOBS[name](bench)
    bench.targets.show()
    print(f"\nThe run took {time.monotonic() - started:.0f} s.")


main()
