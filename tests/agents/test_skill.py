import re
import shlex
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_skill_is_short_and_valid(project):
    project.call("--write", "init", "--demo")
    project.call("--write", "agent", "install")
    folder = project.root / ".claude/skills/opscli"
    assert (folder / "SKILL.md").stat().st_size < 4000
    validator = Path(sys.executable).with_name("agentskills")
    assert subprocess.run([validator, "validate", folder]).returncode == 0


def test_its_examples_run(project):
    project.call("--write", "init", "--demo")
    lines = re.findall(r"(?m)^opscli .*", (ROOT / "skills/SKILL.md").read_text())
    assert len(lines) > 10
    assert project.call("--write", "services", "start", "--env", "dev", "api").code == 0
    try:
        for line in lines:
            reply = project.call(*shlex.split(line, comments=True)[1:])
            assert reply.code == 0, line
    finally:
        project.call("--write", "services", "stop", "--env", "dev", "api")
