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


@pytest.fixture
def repository(tmp_path):
    (folder := tmp_path / "repository").mkdir()
    (folder / "app.py").write_text("pass")
    (folder / "VERSION").write_text("$Format:%(describe:tags)$")
    (folder / ".gitattributes").write_text("*.py filter=own\nVERSION export-subst\n")
    for words in (["init"], ["add", "."], ["commit", "-m", "First"], ["tag", "v1"]):
        git(folder, *words)
    return folder


def test_a_ref_is_the_bytes_that_git_archive_gives(repository):
    archive = ["git", "-c", "tar.umask=022", "archive", "HEAD"]
    expected = subprocess.run(archive, cwd=repository, capture_output=True, check=True).stdout
    git(repository, "worktree", "add", "../linked")
    git(repository, "clone", "--depth=1", f"file://{repository}", "../shallow")
    for name in ("repository", "linked", "shallow"):
        assert packed(repository.with_name(name), ref="HEAD")[0] == expected


@pytest.mark.parametrize(
    "setting", ["filter.own.smudge", "filter.own.process", "tar.tar.command", "core.fsmonitor"]
)
def test_no_program_in_a_repositorys_settings_runs(repository, tmp_path, setting):
    expected = packed(repository, ref="HEAD")[0]
    git(repository, "config", setting, f"touch {tmp_path}/ran; false")
    (repository / ".git/info/attributes").write_text("* export-ignore\n")
    assert packed(repository, ref="HEAD")[0] == expected
    with pytest.raises(Invalid):
        packed(repository, ref=":app.py")
    assert not (tmp_path / "ran").exists()


def test_a_partial_clone_fetches_nothing(repository, tmp_path):
    git(repository, "config", "uploadpack.allowFilter", "true")
    git(tmp_path, "clone", "--filter=blob:none", "-n", f"file://{repository}", "partial")
    git(tmp_path / "partial", "config", "remote.origin.uploadpack", f"touch {tmp_path}/ran; false")
    for ref in ("HEAD", "1" * 40):
        with pytest.raises(Invalid, match="git ref"):
            packed(tmp_path / "partial", ref=ref)
    assert not (tmp_path / "ran").exists()


def test_a_pointer_is_not_shipped_in_place_of_its_file(repository):
    (repository / "app.py").write_text("version https://git-lfs.example/spec/v1\noid sha256:1\n")
    git(repository, "commit", "-am", "Second")
    with pytest.raises(Invalid, match=r"Git LFS has the content of app\.py"):
        packed(repository, ref="HEAD")
