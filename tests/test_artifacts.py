import os
import subprocess
import tarfile

import pytest

from opscli.artifacts import open_artifact
from opscli.errors import Invalid


def packed(cwd, path=None, ref=None):
    with open_artifact(cwd, os.environ, path, ref) as stream:
        content = stream.read()
        stream.seek(0)
        with tarfile.open(fileobj=stream) as archive:
            return content, {member.name: member for member in archive}


def git(folder, *words):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def test_the_same_files_are_the_same_bytes_whatever_their_times_and_umask(tmp_path):
    for name, mode, order in (("a", 0o700, "xy"), ("b", 0o775, "yx")):
        (tmp_path / name / ".git").mkdir(parents=True)
        (tmp_path / name / ".git/HEAD").write_text(name)
        (tmp_path / name / "loop").symlink_to(".")
        for file in order:
            (tmp_path / name / file).write_text(file)
            (tmp_path / name / file).chmod(mode)
            os.utime(tmp_path / name / file, (mode, mode))
    content, members = packed(tmp_path, "a")

    assert content == packed(tmp_path, "b")[0]
    assert list(members) == ["loop", "x", "y"]
    assert (members["loop"].linkname, members["x"].mode) == (".", 0o755)


@pytest.mark.parametrize("path", ["pipe", "."])
def test_a_pipe_is_refused_rather_than_waited_for(tmp_path, path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Invalid, match="not a file"):
        packed(tmp_path, path)


def test_a_ref_is_the_whole_commit_from_any_folder_and_never_an_option(tmp_path):
    (tmp_path / "ops").mkdir()
    (tmp_path / "app.py").write_text("pass")
    for words in (["init"], ["add", "."], ["commit", "-m", "First"]):
        git(tmp_path, *words)
    content, members = packed(tmp_path / "ops", ref="HEAD")
    git(tmp_path, "config", "tar.umask", "0")

    assert (content, list(members)) == (packed(tmp_path, ref="HEAD")[0], ["app.py"])
    for ref in ("absent", f"--output={tmp_path}/made", "HEAD:app.py"):
        with pytest.raises(Invalid, match="git ref"):
            packed(tmp_path, ref=ref)
    assert not (tmp_path / "made").exists()

    git(tmp_path, "update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},vendor")
    git(tmp_path, "commit", "-m", "Second")
    with pytest.raises(Invalid, match="submodule vendor"):
        packed(tmp_path, ref="HEAD")
