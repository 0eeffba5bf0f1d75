"""What needs root: FUSE, and an NFS server."""

import errno
import mmap
import multiprocessing
import os
import pathlib
import signal
import socket
import subprocess
import threading

import pytest

import lightfoot_fs

pytestmark = pytest.mark.root


def test_programs_and_mappings_share_the_tree_with_its_faults_and_diffs(vfs, vfs_dir):
    vfs.write_tree({"in": "data"}, vfs_dir)
    os.chdir(vfs_dir)
    with open("out", "w+b") as file:
        subprocess.run(["cat", "in"], stdout=file, check=True)
        with mmap.mmap(file.fileno(), 0) as mapped:
            mapped[:1] = b"D"
    pathlib.Path("../beside the mount").write_text("")
    changes = {os.path.basename(change.path): change.after() for change in vfs.diff()}
    assert changes == {vfs_dir.name: b"", "in": b"data", "out": b"Data", "beside the mount": b""}
    vfs.fail("read", errno.EIO, path="in")
    assert "Input/output" in subprocess.run(["cat", "in"], capture_output=True, text=True).stderr


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_writes_through_a_mount():
    task = lightfoot_fs.Fixture({"app/old": ""}).fork()
    with lightfoot_fs.patch(task), task.mount("/app") as path:
        child = multiprocessing.get_context("fork").Process(target=(path / "new").write_text, args=["child"])
        child.start()
        child.join()
        assert pathlib.Path("/app/new").read_text() == "child"
    assert not path.exists()


def test_nfs_is_read_and_written():
    with lightfoot_fs.nfs(os.environ["NFS_URL"]) as task, lightfoot_fs.patch(task):
        pathlib.Path("/python").write_text("text")
        assert task.path("/python").read_text() == "text"
        os.remove("/python")


def test_ctrl_c_ends_the_wait_for_a_server_that_says_nothing():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(KeyboardInterrupt):
        port = silent.getsockname()[1]
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
        lightfoot_fs.nfs(f"nfs://127.0.0.1/x?nfsport={port}&mountport={port}")
