"""Unchanged code under a patch."""

import contextlib
import errno
import fcntl
import glob
import importlib
import io
import mmap
import multiprocessing
import multiprocessing.util
import os
import pathlib
import pkgutil
import shutil
import signal
import socket
import sqlite3
import struct
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import traceback
import zipfile
from concurrent.futures import ThreadPoolExecutor
from os import mkdir, stat
from os.path import exists
from unittest import mock

import pytest

import lightfoot_fs
from lightfoot_fs import Change, UnservedError, empty, patch


def test_the_gil_stays_off():
    if not sysconfig.get_config_var("Py_GIL_DISABLED"):
        pytest.skip("this Python has a GIL")
    assert not sys._is_gil_enabled()


def test_the_machine_shows_and_is_not_changed_even_by_names_bound_earlier(tmp_path):
    (tmp_path / "old").write_text("real")
    with patch() as vfs:
        assert (tmp_path / "old").read_text() == "real"
        mkdir(tmp_path / "dir")
        with io.FileIO(tmp_path / "dir/new", "w") as raw:
            assert isinstance(raw, io.FileIO) and isinstance(raw, io.RawIOBase)
            raw.write(b"abc")
        os.remove(tmp_path / "old")
        assert stat(tmp_path / "dir/new").st_size == 3 and not exists(tmp_path / "old")
    assert os.listdir(tmp_path) == ["old"]
    expected = [("added", "dir"), ("added", "dir/new"), ("removed", "old")]
    assert vfs.diff() == [Change(kind, f"{tmp_path}/{path}") for kind, path in expected]
    assert (vfs.diff()[1].after(), vfs.diff()[2].before()) == (b"abc", b"real")


def library_calls():
    pathlib.Path("a/b").mkdir(parents=True)
    pathlib.Path("a/b/é.txt").write_text("text\n" * 30_000)
    os.symlink("b/é.txt", "a/link")
    shutil.copytree("a", "copy", symlinks=True)
    with tarfile.open("a.tgz", "w:gz") as archive:
        archive.add("copy")
    with zipfile.ZipFile("a.zip", "w") as archive:
        archive.write("a/link")
    shutil.rmtree("copy")
    shutil.unpack_archive("a.zip", "out")
    with tempfile.NamedTemporaryFile(dir=".") as named, tempfile.TemporaryFile(dir=".") as unnamed:
        yield named.write(b"x"), unnamed.write(b"yz"), len(os.listdir())
    yield sorted(glob.glob("**", recursive=True)), os.path.getsize("out/a/link")
    yield os.path.relpath(os.path.realpath("a/link")), os.path.relpath(os.path.realpath("a/none/../link"))
    top = os.open("a", os.O_RDONLY)
    yield sorted((entry.path, entry.is_file(), entry.stat().st_nlink) for entry in os.scandir(top))
    with open("new", "w+", opener=lambda path, flags: os.open(path, flags, dir_fd=top)) as file:
        yield file.name, file.mode, file.buffer.raw.mode, file.write("abc"), file.seek(1), file.read(), file.truncate(2)
        yield fcntl.fcntl(file, fcntl.F_GETFL), os.pread(file.fileno(), 9, 0), os.get_inheritable(file.fileno())
    os.close(top)
    for call in [
        lambda: open("a"),
        lambda: open(pathlib.Path("none/x"), "w"),
        lambda: open("a/new", "x"),
        lambda: os.rename("a", b"out"),
        lambda: os.rmdir(pathlib.Path("a")),
        lambda: os.symlink("x", "a"),
        lambda: os.stat("a/new/x"),
        lambda: os.stat("a\0"),
        lambda: os.listdir("\udcff"),
        lambda: os.read(top, 1),
        lambda: os.getxattr("a", "user.none"),
    ]:
        with pytest.raises((OSError, ValueError)) as raised:
            call()
        yield raised.type, raised.type is ValueError or str(raised.value)


@pytest.mark.parametrize("tree", [lightfoot_fs.machine, empty, lightfoot_fs.tmpfs])
def test_the_library_gives_what_it_gives_on_the_kernel(tree):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as real, contextlib.chdir(real):
        expected = list(library_calls())
    with patch(tree()) as vfs:
        vfs.write_tree({}, real)
        os.chdir(real)
        assert list(library_calls()) == expected
    assert not exists(real)


def test_real_descriptors_and_devices_go_on_working(tmp_path, capfd):
    with open(tmp_path / "log", "wb", buffering=0) as log, patch(empty()):
        reader, writer = os.pipe()
        os.write(writer, b"x")
        log.write(os.read(reader, 1))
        os.closerange(reader, writer + 1)
        pathlib.Path("/f").write_bytes(b"yz")
        with open("/f", "rb") as file, open(os.devnull, "w") as null:
            os.sendfile(log.fileno(), file.fileno(), 0, 9)
            null.write("gone")
        os.write(1, b"captured")
        assert capfd.readouterr().out == "captured"
    assert (tmp_path / "log").read_bytes() == b"xyz"


def test_a_descriptor_outlives_its_patch_and_patches_nest():
    with patch(empty()) as outer:
        fd = os.open("/outer", os.O_WRONLY | os.O_CREAT)
        with patch(empty()):
            assert not exists("/outer")
        assert exists("/outer")
    os.write(fd, b"late")
    os.close(fd)
    assert outer.path("/outer").read_bytes() == b"late"


def test_imports_and_tracebacks_find_real_files_and_those_in_memory(monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    with patch(empty()) as vfs:
        vfs.write_tree(
            {"lib/in_memory.py": "def fail():\n    raise KeyError  # here\n", os.path.dirname(os.__file__): {}}
        )
        start = vfs.snapshot()
        monkeypatch.syspath_prepend("/lib")
        importlib.import_module("colorsys")
        with pytest.raises(KeyError) as raised:
            importlib.import_module("in_memory").fail()
        text = "".join(traceback.format_exception(raised.value))
        assert "# here" in text and '"in_memory").fail()' in text
        assert not exists(__file__) and start.diff(vfs.snapshot()) == []


def test_what_cannot_be_served_raises_with_the_remedy(tmp_path):
    class Raw(io.FileIO):
        pass

    with patch(), open(tmp_path / "f", "w+b") as file, socket.socket(socket.AF_UNIX) as listener:
        for call in [
            lambda: subprocess.run(["touch", tmp_path / "g"]),
            lambda: os.system(f"touch {tmp_path}/g"),
            lambda: multiprocessing.get_context("spawn").Process(target=print).start(),
            lambda: sqlite3.connect(tmp_path / "db"),
            lambda: sqlite3.connect(f"file:{tmp_path}/db?cache=shared", uri=True),
            lambda: mmap.mmap(file.fileno(), 0),
            lambda: os.dup2(file.fileno(), 1),
            lambda: listener.bind(str(tmp_path / "socket")),
            lambda: Raw(tmp_path / "raw", "w"),
        ]:
            with pytest.raises(UnservedError, match="vfs_dir"):
                call()
        sqlite3.connect(":memory:").close()
        mmap.mmap(-1, 10).close()
        for path in [f"/dev/..{tmp_path}/g", f"/proc/self/root{tmp_path}/g"]:
            with contextlib.suppress(OSError):
                pathlib.Path(path).write_text("x")
    assert os.listdir(tmp_path) == []


def test_a_test_can_ask_for_the_real_thing(tmp_path, monkeypatch):
    (tmp_path / "out").mkdir()
    monkeypatch.chdir(tmp_path)
    with patch(allow=["subprocess"], real=["out"]) as vfs:
        pathlib.Path("out/a").write_text("")
        pathlib.Path("out/../kept").write_text("")
        with pytest.raises(OSError) as raised:
            os.rename("kept", "out/b")
        assert raised.value.errno == errno.EXDEV
        os.chdir("out")
        pathlib.Path("../kept too").write_text("")
        subprocess.run(["touch", "c"], check=True)
        assert not exists(tmp_path / "d")
        with lightfoot_fs.real():
            (tmp_path / "d").write_text("")
        assert exists(tmp_path / "d")
    assert (os.getcwd(), len(vfs.diff())) == (str(tmp_path), 2)
    assert sorted(glob.glob("**", recursive=True)) == ["d", "out", "out/a", "out/c"]


def test_mocks_of_os_still_reach_os_path():
    with patch(), mock.patch("os.stat", side_effect=PermissionError):
        assert not os.path.exists("/")


def test_locks_conflict_as_on_linux():
    with patch(empty()) as vfs, open("/f", "w") as one, open("/f", "w") as other:
        fcntl.flock(one, fcntl.LOCK_EX)
        with pytest.raises(BlockingIOError):
            fcntl.flock(other, fcntl.LOCK_SH | fcntl.LOCK_NB)
        fcntl.lockf(one, fcntl.LOCK_EX, 5, 10)
        with (process := vfs.spawn()).open_file("/f", "r+") as theirs:
            held = process.fcntl(theirs, fcntl.F_GETLK, struct.pack("hhqqi", fcntl.F_RDLCK, 0, 0, 0, 0))
            assert struct.unpack("hhqqi", held)[:4] == (fcntl.F_WRLCK, 0, 10, 5)
            process.lockf(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB, 10)
            with pytest.raises(BlockingIOError):
                process.lockf(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB, 11)


def test_threads_take_turns_under_a_lock():
    def add(_):
        with open("/count", "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            count = int(file.read())
            file.seek(0)
            file.write(str(count + 1))

    with patch(empty()) as vfs, ThreadPoolExecutor(8) as pool:
        vfs.write_tree({"count": "0"})
        list(pool.map(add, range(2000)))
    vfs.assert_tree({"count": "2000"})


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_has_its_own_copy(tmp_path):
    (tmp_path / "real").write_text("")
    with patch():
        (tmp_path / "f").write_text("parent")
        context = multiprocessing.get_context("fork")
        with context.Pool(2) as pool, context.Manager() as manager:
            assert pool.map(os.path.getsize, [tmp_path / "f"] * 4) == [6] * 4
            pool.map(os.remove, [tmp_path / "f", tmp_path / "real"])
            assert manager.list([context.Value("i", 3).value])[0] == 3
        assert exists(tmp_path / "f")
    assert os.listdir(tmp_path) == ["real"]


def test_no_way_round_the_patch_removes_a_real_file(tmp_path, monkeypatch):
    (tmp_path / "dir").mkdir()
    for name in ("a", "b", "c", "dir/d"):
        (tmp_path / name).write_text("")
    monkeypatch.chdir(tmp_path)
    earlier = os.open(tmp_path, os.O_RDONLY)
    with patch():
        os.unlink("a", dir_fd=earlier)
        multiprocessing.util.Finalize(None, os.remove, ["b"], exitpriority=0)()
        exec("import os; os.remove('c')", {"__name__": "coverage"})  # noqa: S102
        shutil.rmtree("/proc/self/cwd/dir")
        assert os.listdir() == []
    os.close(earlier)
    assert len(list(tmp_path.rglob("*"))) == 5


def test_a_thread_stays_patched_while_an_inner_patch_ends(tmp_path):
    with patch(), ThreadPoolExecutor(1) as pool:
        writing = pool.submit(lambda: [(tmp_path / str(number)).touch() for number in range(3000)])
        while not writing.done():
            with patch():
                pass
    assert os.listdir(tmp_path) == []


def test_a_relative_path_is_real_only_while_the_process_is_in_a_real_directory(tmp_path, monkeypatch):
    (tmp_path / "real").mkdir()
    monkeypatch.chdir(tmp_path / "real")
    with patch(real=["."]) as vfs:
        with lightfoot_fs.real():
            os.chdir("..")
        pathlib.Path("a").touch()
        os.chdir(tmp_path / "real")
        vfs.chdir(tmp_path)
        pathlib.Path("b").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["real"]


def test_a_removed_file_is_gone_for_the_importer_too():
    with patch():
        os.remove(os.path.join(os.path.dirname(lightfoot_fs.__file__), "py.typed"))
        with pytest.raises(FileNotFoundError):
            pkgutil.get_data("lightfoot_fs", "py.typed")


def test_reading_the_end_of_a_huge_file_takes_little_memory():
    with patch(empty()), open("/huge", "w+b") as file:
        file.truncate(1 << 50)
        file.seek(-3, os.SEEK_END)
        assert file.read() == os.pread(file.fileno(), 1 << 40, (1 << 50) - 3) == bytes(3)


def test_the_process_s_umask_follows_until_the_end(tmp_path):
    os.umask(former := os.umask(0o022))
    with patch(real=[tmp_path]):
        os.umask(0o077)
        (tmp_path / "f").touch()
    assert (os.stat(tmp_path / "f", follow_symlinks=0).st_mode, os.umask(former)) == (0o100600, former)


@pytest.mark.parametrize("tree", [lightfoot_fs.machine, empty])
def test_an_allowed_subprocess_does_not_start_in_the_wrong_directory(tree, tmp_path, monkeypatch):
    (tmp_path / "precious").touch()
    monkeypatch.chdir(tmp_path)
    with patch(tree(), allow=["subprocess", "sqlite3"]):
        subprocess.run(["true"], check=True)
        os.mkdir("build")
        os.chdir("build")
        for call, argument in [(os.system, "rm *"), (subprocess.run, ["rm", "precious"]), (sqlite3.connect, "db")]:
            with pytest.raises(lightfoot_fs.UnservedError, match="would start in the real"):
                call(argument)
        subprocess.run(["true"], cwd="/", check=True)
    assert os.listdir(tmp_path) == ["precious"]


def test_a_real_descriptor_does_not_lead_out_of_a_real_directory(tmp_path):
    (tmp_path / "real").mkdir()
    with patch(real=[tmp_path / "real"]):
        real = os.open(tmp_path / "real", os.O_RDONLY)
        os.close(os.open("../out", os.O_CREAT | os.O_WRONLY, dir_fd=real))
        os.close(real)
    assert os.listdir(tmp_path) == ["real"]


@pytest.mark.parametrize("path", [pathlib.Path("t [1]"), "./link", "link/f", "/top/link/", ".", "t*/f", "f"])
def test_a_fault_s_path_means_what_it_does_to_open(path):
    with patch(empty()) as vfs:
        vfs.write_tree({"top": {"t [1]": {}, "link": lightfoot_fs.Symlink("t [1]")}})
        os.chdir("/top")
        vfs.fail("write", path=path)
        pathlib.Path("/other").write_text("x")
        with pytest.raises(OSError, match="Input/output"):
            pathlib.Path("link/f").write_text("x")


def test_a_child_does_not_wait_for_ever_for_its_parent_s_lock():
    with patch(empty()), open("/lock", "w") as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        if not (child := os.fork()):
            try:
                signal.alarm(10)
                fcntl.flock(os.open("/lock", os.O_RDONLY), fcntl.LOCK_EX)
            finally:
                os._exit(7 if isinstance(sys.exception(), lightfoot_fs.UnservedError) else 1)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7


@pytest.fixture(scope="module")
def lasting_file(tmp_path_factory):
    (path := tmp_path_factory.mktemp("lasting") / "file").write_text("kept")
    return path


@pytest.mark.parametrize("turn", [1, 2])
def test_a_wider_fixture_outlives_the_first_tree(vfs, request, turn):
    assert request.getfixturevalue("lasting_file").read_text() == "kept"
