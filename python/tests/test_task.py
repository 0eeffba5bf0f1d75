"""What a task offers with no patch."""

import errno
import fcntl
import gzip
import io
import os
import pathlib
import signal
import subprocess
import sys
import threading

import pytest

import lightfoot_fs
from lightfoot_fs import Fixture, Symlink, TickingClock, WithMode, empty


def test_a_literal_is_compared_with_a_diff():
    task = Fixture({"a/b": "one\n", "l": Symlink("a"), "x": WithMode(b"\xff", 0o700)}).fork()
    task.assert_tree({"a": {"b": "one\n"}, "l": Symlink("a")}, ignore=["x"])
    with pytest.raises(AssertionError, match=r"(?s)-two.*\+one"):
        task.assert_tree({"b": "two\n"}, "a")
    task.path("/tmp/left").touch()
    with pytest.raises(AssertionError, match="left"):
        task.assert_tree({}, ignore=["a", "l", "x"])
    with pytest.raises(TypeError, match="'a'"):
        task.write_tree({"a": 1})


def test_archives_and_layers_go_out_and_come_back(tmp_path):
    base = Fixture({"kept": "1", "gone": "2"}).fork()
    base.pack(whole := io.BytesIO())
    (tmp_path / "base").write_bytes(gzip.compress(whole.getvalue()))
    fork = Fixture(archive=tmp_path / "base").fork()
    fork.rename("gone", "moved")
    fork.pack_changes(tmp_path / "layer")
    base.unpack(tmp_path / "layer", layer=True)
    base.assert_tree({"kept": "1", "moved": "2"})
    (tmp_path / "cut").write_bytes((tmp_path / "base").read_bytes()[:-4])
    with pytest.raises(EOFError):
        empty().unpack(tmp_path / "cut")


def test_faults_and_quotas():
    task = empty(max_bytes=100_000)
    task.fail("create", errno.EDQUOT, path="*.log", after=1, times=1)
    task.shorten("write", 2)
    task.path("a.log").write_text("whole")
    with pytest.raises(OSError, match="quota.*'b.log'"):
        task.path("b.log").touch()
    assert (task.path("a.log").read_text(), task.clear_faults()) == ("whole", 4)
    with pytest.raises(OSError, match="No space"):
        task.path("big").write_bytes(bytes(200_000))
    with pytest.raises(ValueError, match="empty"):
        lightfoot_fs.tmpfs().fail("read")


def test_clocks_seeds_users_and_case():
    task = empty(clock=(clock := TickingClock(1000)), casefold=True, windows_names=True)
    clock.advance(500)
    task.path("Café").touch(0o600)
    assert (int(task.stat("CAFÉ").st_mtime), task.realpath("café")) == (1500, "/Café")
    with task.as_user(12345), pytest.raises(PermissionError):
        task.path("café").read_text()
    with pytest.raises(OSError, match="Invalid"):
        task.mkdir("nul")
    first, second = empty(seed=3), empty(seed=3)
    for one in (first, second):
        one.mkdir("d")
    assert first.stat("d").st_ino == second.stat("d").st_ino and first.stat("d")[7:] == second.stat("d")[7:]


def test_a_missing_sync_is_caught_with_what_was_lost():
    disk = lightfoot_fs.Disk()
    disk.task.write_tree({"f": "old"})
    start = disk.sync()
    disk.task.path("new").write_text("new")
    disk.task.rename("new", "f")

    def check(crash):
        assert crash.task.path("f").read_text() in ("old", "new")

    with pytest.raises(AssertionError) as raised:
        disk.try_each_step(check, start=start)
    assert "lost: " in raised.value.__notes__[0] and disk.cut().task.path("f").read_text() == "old"


def test_a_path_does_what_pathlib_s_does(tmp_path):
    def calls(top):
        (top / "a/b").mkdir(parents=True)
        (top / "a/b/c.txt").write_text("é")
        (top / "l").symlink_to("a/b")
        (top / "h").hardlink_to((top / "a/b/c.txt").rename(top / "a/b/d.txt"))
        found = [*top.rglob("*.txt"), *top.glob("*/b"), *top.iterdir(), (top / "l/x/../y").resolve()]
        return sorted(str(path.relative_to(top)) for path in found), (top / "h").read_bytes(), (top / "l").is_dir()

    assert calls(lightfoot_fs.tmpfs().path("/top")) == calls(tmp_path)
    with pytest.raises(TypeError):
        pathlib.Path(empty().path("/"))


def test_a_host_directory_is_changed_unless_it_is_overlaid(tmp_path):
    lightfoot_fs.host(tmp_path).path("/../real").touch()
    lightfoot_fs.host(tmp_path, overlay=True).path("not").touch()
    assert os.listdir(tmp_path) == ["real"] == Fixture.of(lightfoot_fs.host(tmp_path)).fork().listdir()


def test_an_image_has_its_changes_after_an_exit_with_no_shut_down(tmp_path):
    script = "import lightfoot_fs as l; t = l.ufs('img', create=4 << 20); t.open('g', 65); t.path('f').write_text('x')"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    with lightfoot_fs.ufs(tmp_path / "img", write=True) as task:
        assert task.path("f").read_text() == "x"
    with pytest.raises(FileExistsError):
        lightfoot_fs.ufs(tmp_path / "img", create=4 << 20)


def lock_that_is_held(task):
    task.flock(task.open("f", os.O_CREAT), fcntl.LOCK_EX)
    return lambda: task.flock(task.open("f", 0), fcntl.LOCK_EX)


def fifo_with_no_writer(task):
    task.mkfifo("fifo")
    return lambda: task.open("fifo", os.O_RDONLY)


def fifo_with_no_data(task):
    task.mkfifo("fifo")
    return lambda: task.read(task.open("fifo", os.O_RDWR), 1)


def interrupt_soon():
    """It needs the GIL, which the waiting call must have released."""
    threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()


@pytest.mark.parametrize("prepare", [lock_that_is_held, fifo_with_no_writer, fifo_with_no_data])
def test_ctrl_c_ends_a_wait(prepare):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts with it ignored.
    wait = prepare(empty())
    with pytest.raises(KeyboardInterrupt):
        interrupt_soon()
        wait()


def test_a_wait_goes_on_after_a_handler_that_returns():
    task = empty()
    task.mkfifo("fifo")
    fd = task.open("fifo", os.O_RDWR)
    former = signal.signal(signal.SIGINT, lambda *_: task.write(fd, b"x"))
    interrupt_soon()
    assert task.read(fd, 1) == b"x"
    signal.signal(signal.SIGINT, former)
