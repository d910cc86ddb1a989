"""The tools that opscli is compared with, each installed apart on first use."""

import subprocess
import sys
from pathlib import Path

HOME = Path.home() / ".cache/opscli-bench"
VERSIONS = {"mycli": "2.30.1", "pyinfra": "3.10.0", "ansible-core": "2.19.15", "dbhub": "0.21.2"}


def python_tool(package, program=None):
    folder = HOME / package
    _install(
        package,
        [sys.executable, "-m", "venv", folder],
        [folder / "bin/pip", "install", "--quiet", f"{package}=={VERSIONS[package]}"],
    )
    return folder / "bin" / (program or package)


def dbhub():
    folder = HOME / "dbhub"
    package = f"@bytebase/dbhub@{VERSIONS['dbhub']}"
    _install(
        "dbhub", ["npm", "install", "--silent", "--ignore-scripts", "--prefix", folder, package]
    )
    return folder / "node_modules/.bin/dbhub"


def _install(package, *commands):
    done = HOME / package / f"installed-{VERSIONS[package]}"
    if not done.exists():
        print(f"Installing {package} {VERSIONS[package]} in {done.parent}")
        done.parent.mkdir(parents=True, exist_ok=True)
        for command in commands:
            subprocess.run(command, check=True)
        done.touch()
