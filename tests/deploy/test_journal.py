from pathlib import Path

import pytest

from opscli.deploy.journal import Serving, parse
from opscli.errors import Invalid


def test_a_torn_record_does_not_take_the_next_one_with_it():
    record = Serving(run='{"v":2,', release="abc")
    assert parse([record.line()[:20] + record.line(), "", record.line()[:-1]], "web1") == [record]


def test_a_newer_format_is_refused_rather_than_misread():
    with pytest.raises(Invalid, match="format 2"):
        parse(['{"v":2,"event":"begin"}'], "web1")


def test_a_journal_of_the_first_release_opens_whole_and_its_interrupted_deploy_finishes(here):
    """It wrote the file: two deploys, a failed one, a rollback, and one that was killed."""
    written = Path(__file__).with_name("released_journal.jsonl").read_text()
    assert [record.line() for record in parse(written.splitlines(), "here")] == written.splitlines()
    project = here(
        """[services.api]
        role = "web"
        settle = "0s"
        manager = { kind = "command", restart = ":", start = ":", stop = ":", status = ":" }
        deploy = { path = "srv", migrate = ["false"] }
        """
    )
    project.write("srv/.opscli/journal", written)
    for release in ("ad8ac2032df7", "47e90f3935a2", "e93072d9491d"):
        project.write(f"srv/.opscli/releases/{release}", release)
        project.write(f"srv/releases/{release}/V", "")
    (project.root / "srv/current").symlink_to("releases/ad8ac2032df7")
    project.write("build/V", "3\n")
    project.write("build/hang", "")

    def results():
        return [run["result"] for run in project.call("deploy", "history", "api").data["history"]]

    assert results() == ["interrupted", "done", "rolled_back", "done", "done"]
    run = "--write", "deploy", "run", "--env", "prod", "api", "--artifact", "build"
    reply = project.call(*run, "--plan", project.call(*run, "--dry-run").data["plan"])
    assert reply.data["migration"] == "applied_earlier"
    assert results()[0] == "done"
