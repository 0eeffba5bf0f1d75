"""fsspec's own suite for a filesystem."""

import fsspec
import pytest
from fsspec.tests import abstract

import lightfoot_fs
from lightfoot_fs.fsspec import LightfootFileSystem


class Fixtures(abstract.AbstractFixtures):
    @pytest.fixture
    def fs(self):
        return LightfootFileSystem(lightfoot_fs.empty())

    @pytest.fixture
    def fs_path(self):
        return "/tmp"


class TestCopy(abstract.AbstractCopyTests, Fixtures):
    pass


class TestGet(abstract.AbstractGetTests, Fixtures):
    pass


class TestPut(abstract.AbstractPutTests, Fixtures):
    pass


class TestPipe(abstract.AbstractPipeTests, Fixtures):
    pass


class TestOpen(abstract.AbstractOpenTests, Fixtures):
    pass


def test_a_url_opens_a_file_of_one_shared_tree():
    with fsspec.open("lightfoot://dir/file", "w") as file:
        file.write("text")
    assert fsspec.filesystem("lightfoot").cat_file("/dir/file", 1, -1) == b"ex"


def test_removing_a_tree_follows_no_symlink():
    task = lightfoot_fs.Fixture({"kept/file": "", "dir/link": lightfoot_fs.Symlink("/kept")}).fork()
    LightfootFileSystem(task).rm("/dir", recursive=True)
    task.assert_tree({"kept/file": ""})
