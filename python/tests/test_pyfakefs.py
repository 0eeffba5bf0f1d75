"""The fixture `fs`. These pass with pyfakefs's too."""

import os
import pathlib
import shutil

import pytest

from lightfoot_fs.pyfakefs import fs  # noqa: F401

pytestmark = pytest.mark.usefixtures("fs")


@pytest.fixture
def fake(request):
    return request.getfixturevalue("fs")


def test_creating(fake):
    file = fake.create_file("/a/b/file", contents="one", st_mode=0o100640)
    fake.create_symlink("/c/link", "/a/b/file")
    fake.create_dir("d/e", perm_bits=0o700)
    file.set_contents("two")
    file.st_mtime = 5
    assert (pathlib.Path("/c/link").read_text(), os.stat("/c/link").st_mode) == ("two", 0o100640)
    assert (os.path.getmtime("/a/b/file"), file.contents, os.stat("/d/e").st_mode) == (5, "two", 0o40700)
    assert os.path.getsize(fake.create_file("/large", st_size=10**11).path) == 10**11
    with pytest.raises(FileExistsError):
        fake.create_dir("/a")


def test_real_files(fake):
    here = os.path.dirname(__file__)
    assert not os.path.exists(__file__)
    fake.add_real_file(__file__)
    fake.add_real_directory(here, read_only=False, target_path="/copy")
    copy = pathlib.Path("/copy", os.path.basename(__file__))
    assert os.listdir(here) == [copy.name] and not os.stat(__file__).st_mode & 0o222
    assert "test_real_files" in copy.read_text()
    copy.write_text("")
    fake.pause()
    assert not copy.exists() and os.path.getsize(__file__)
    fake.resume()
    assert copy.exists()


def test_disk_usage_counts_bytes(fake):
    fake.set_disk_usage(100)
    fake.create_file("/a", st_size=60)
    with pytest.raises(OSError, match="No space"):
        pathlib.Path("/b").write_bytes(bytes(41))
    assert shutil.disk_usage("/") == fake.get_disk_usage() == (100, 60, 40)
    os.remove("/a")
    pathlib.Path("/b").write_bytes(bytes(100))


def test_a_directory_is_listed_oldest_first(fs):  # noqa: F811
    for name in "zbxa":
        fs.create_file(f"/dir/{name}")
    assert os.listdir("/dir") == [entry.name for entry in os.scandir("/dir")] == list("zbxa")
