"""Which server a call goes to."""

import subprocess

import pytest

from opscli.errors import Invalid
from opscli.team import logins, renewal

URL = "https://ops.example.com"


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ("HTTPS://Ops.Example.com:443/", URL),
        ("http://localhost:8420", "http://localhost:8420"),
        ("http://[::1]:8420/", "http://[::1]:8420"),
    ],
)
def test_a_url_has_one_spelling(given, kept):
    assert logins.checked_url(given) == kept


@pytest.mark.parametrize(
    "url",
    [
        *("http://ops.example.com", "http://localhost.example.com", "ops.example.com", "https://"),
        *("http://localhost@ops.example.com", "https://a:b@ops.example.com", f"{URL}/../x"),
        *(
            f"{URL}:0",
            f"{URL}:99999",
            f"{URL}?x",
            "https://\u043eps.example.com",
            "ftp://localhost",
        ),
    ],
)
def test_a_url_that_could_mislead_or_leak_is_refused(url):
    with pytest.raises(Invalid):
        logins.checked_url(url)


def test_a_server_is_remembered_for_one_project_with_its_worktrees(project):
    def server_in(folder, **variables):
        return logins.server_for(environ | variables, str(folder))

    environ, root = {"XDG_STATE_HOME": str(project.state)}, project.root
    project.write("opscli.toml", "")
    nested = project.write("vendor/other/opscli.toml", "").parent
    git = ["git", "-C", root, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    for words in ("init", "add .", "commit -m a", "worktree add ../linked"):
        subprocess.run([*git, *words.split()], check=True, capture_output=True)
    renewal.remember(environ, logins.project_of(environ, str(root / "vendor")), URL)
    assert [server_in(each) for each in (root, root / "vendor", root.parent / "linked")] == [
        URL
    ] * 3
    assert server_in(root.parent, OPSCLI_CONFIG="project") == URL
    assert [server_in(root.parent), server_in(nested)] == [None, None]
    assert server_in(root, OPSCLI_BROKER="off") is None
