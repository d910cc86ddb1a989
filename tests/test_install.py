"""The package as users get it: outside the checkout, from a wheel and from a git URL."""

import json
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from pathlib import Path

import jsonschema
import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ("opscli", "policies", "skills", "pyproject.toml", "README.md")


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo(project, tmp_path, source):
    (copy := tmp_path / "copy").mkdir()
    run("cp", "-R", *(ROOT / name for name in SOURCES), copy)
    if source == "wheel":
        run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, copy)
        (wanted,) = tmp_path.glob("*.whl")
    else:
        identity = ("-c", "user.name=t", "-c", "user.email=t@example.test")
        for words in (("init",), ("add", "."), ("commit", "-m", "copy")):
            run("git", *identity, *words, cwd=copy)
        wanted = f"git+{copy.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", venv := tmp_path / "venv")
    # The dependencies are borrowed. The checkout is not: nested .pth files are not read.
    (site,) = venv.glob("lib/*/site-packages")
    (site / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    pip = (venv / "bin/python", "-m", "pip", "install")
    run(*pip, "--no-deps", "--no-build-isolation", "--ignore-installed", wanted, cwd=tmp_path)
    shutil.rmtree(copy)

    def opscli(*words):
        environ = project.environ | {"OPSCLI_BROKER": "off"}
        return run(venv / "bin/opscli", *words, cwd=project.root, env=environ)

    opscli("--write", "init", "--demo")
    assert json.loads(opscli("db", "query", "SELECT 1"))["data"]["rows"] == [[1]]
    assert opscli("agent", "skill") == (ROOT / "skills/SKILL.md").read_text()
    assert (site / "opscli/schemas/policy.json").exists()


def test_the_schemas_accept_what_opscli_ships_and_refuse_a_typo(project):
    project.call("--write", "init", "--demo")
    files = {"inventory": [project.root / "opscli.toml"], "policy": ROOT.glob("policies/*.toml")}
    for kind, paths in files.items():
        schema = json.loads((ROOT / f"opscli/schemas/{kind}.json").read_text())
        for path in paths:
            settings = tomllib.loads(path.read_text())
            jsonschema.validate(settings, schema)
            with pytest.raises(jsonschema.ValidationError):
                jsonschema.validate(settings | {"limit": {}}, schema)
