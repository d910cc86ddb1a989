import gzip
import hashlib
import io
import random
import subprocess
import tarfile
import tempfile

import pytest

from opscli.deploy.archive import examine
from opscli.errors import Invalid


def entry(name, kind=tarfile.REGTYPE, link="", form=tarfile.PAX_FORMAT, **fields):
    member = tarfile.TarInfo(name)
    member.type, member.linkname = kind, link
    for key, value in fields.items():
        setattr(member, key, value)
    return member.tobuf(form)


def link(name, target):
    return entry(name, tarfile.SYMTYPE, target)


def examined(content):
    with tempfile.TemporaryFile() as private:
        archive = examine(io.BytesIO(content), private)
        return archive, b"".join(archive.chunks())


END = bytes(1024)
LONG = "d" * 150
UNSAFE = {
    "a parent folder": entry("a/../../x"),
    "an absolute path": entry("/tmp/x"),
    "a long name's parent folder": entry(f"{LONG}/../../x", form=tarfile.GNU_FORMAT),
    "a pax name's parent folder": entry("fine", pax_headers={"path": "../x"}),
    "a write through a link": link("out", "/tmp") + entry("./out/x"),
    "a write through a link in another case": link("out", "/tmp") + entry("OUT/x"),
    "a write over a link": link("out", "/tmp/x") + entry("out"),
    "a link over a folder": entry("out/x") + link("out", "/tmp"),
    "a link as the root": link(".", "/tmp"),
    "a hard link outside": entry("x", tarfile.LNKTYPE, "../secret"),
    "a hard link to a link": link("a", "/tmp") + entry("b", tarfile.LNKTYPE, "a"),
    "a device": entry("disk", tarfile.BLKTYPE),
    "a pipe": entry("pipe", tarfile.FIFOTYPE),
    "setuid": entry("sh", mode=0o4755),
    "entries after the end": END + entry("../x"),
    "entries after a damaged header": b"?" * 512 + entry("../x"),
    "a link with content": entry("a", tarfile.SYMTYPE, "b", size=512) + entry("../x"),
    "two names": entry("a", pax_headers={"path": "a"})[:1024]
    + entry("b", pax_headers={"path": "b"}),
    "two sizes": entry("a", pax_headers={"size": "512"}) + entry("b"),
    "a global name": tarfile.TarInfo.create_pax_global_header({"path": "../x"}) + entry("a"),
    "a sparse name": entry("a", pax_headers={"GNU.sparse.name": "../x"}),
    "a huge header": entry("a", pax_headers={"comment": "x" * 2**21}),
}


@pytest.mark.parametrize("case", UNSAFE)
def test_an_archive_that_could_write_outside_its_release_is_refused(case):
    examined(entry("VERSION") + END)
    with pytest.raises(Invalid, match="artifact"):
        examined(entry("VERSION") + UNSAFE[case] + END)


@pytest.mark.parametrize("content", [b"", END, b"PK\3\4" * 200, gzip.compress(b"text", mtime=0)])
def test_what_is_empty_or_no_tar_is_refused(content):
    with pytest.raises(Invalid):
        examined(content)


@pytest.mark.parametrize("flag", ["", "z", "j", "J"])
def test_what_tar_makes_is_accepted_and_shipped_byte_for_byte(tmp_path, flag):
    (tmp_path / LONG).mkdir()
    (tmp_path / LONG / "é").write_bytes(random.Random(1).randbytes(300_000))
    (tmp_path / "twin").hardlink_to(tmp_path / LONG / "é")
    (tmp_path / "python").symlink_to("/usr/bin/python3")
    for options in ([], ["--format=pax"]):
        made = subprocess.check_output(["tar", f"-c{flag}f", "-", *options, "."], cwd=tmp_path)
        archive, shipped = examined(made)
        assert (shipped, archive.tar_flag) == (made, flag)
        assert archive.digest == hashlib.sha256(made).hexdigest()


def test_a_cut_or_damaged_archive_gets_one_clear_error():
    whole = entry(LONG, size=600) + bytes(1024) + link("l", LONG) + END
    packed, chance = gzip.compress(whole), random.Random(7)
    for size in range(len(packed)):
        with pytest.raises(Invalid):
            examined(packed[:size])
    outcomes = set()
    for _ in range(500):
        damaged = bytearray(whole)
        damaged[chance.randrange(len(whole))] = chance.randrange(256)
        try:
            outcomes.add(type(examined(bytes(damaged))[1]))
        except Invalid:
            outcomes.add(Invalid)
    assert outcomes == {bytes, Invalid}
