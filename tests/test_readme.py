import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parent.parent


def steady(text):
    """Without the ids and times, which differ in every run."""
    return re.sub(r"\b[0-9a-f]{17,}\b|\d{4}-\d\d-\d\dT[\d:]+Z", "…", text).strip()


def test_the_transcript_is_what_a_terminal_shows(project):
    transcript = re.search(r"```console\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    calls = transcript.split("$ opscli ")[1:]
    assert len(calls) > 2
    project.environ["NO_COLOR"] = "1"
    project.call("--write", "init", "--demo")
    for call in calls:
        line, _, shown = call.partition("\n")
        assert steady(project.terminal(*shlex.split(line)).stdout) == steady(shown)


def test_every_link_in_the_docs_leads_to_a_file():
    for page in (ROOT / "README.md", *ROOT.glob("docs/*.md")):
        for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
