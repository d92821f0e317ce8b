import os
import stat
import subprocess
import sys

import pytest

from tenfuse import InputError, ResourceError
from tenfuse.system import files
from tenfuse.system.files import atomic_write


@pytest.fixture(autouse=True, params=[True, False], ids=["unnamed drafts", "named drafts"])
def can_link(request, monkeypatch):
    monkeypatch.setattr(files, "_CAN_LINK", request.param)
    return request.param


KILLED = """
import os, sys
from tenfuse.system import files
files._CAN_LINK = sys.argv[2] == "True"
with files.atomic_write(sys.argv[1]) as file:
    file.write(bytes(1 << 20))
    os.kill(os.getpid(), 9)
"""


def test_what_a_kill_leaves_is_gone_after_the_next_write_at_the_latest(tmp_path, can_link):
    path, other = tmp_path / "result", tmp_path / "other"
    path.write_bytes(b"old")
    assert subprocess.run([sys.executable, "-c", KILLED, path, str(can_link)]).returncode == -9
    assert (path.read_bytes(), len(list(tmp_path.iterdir()))) == (b"old", 1 if can_link else 2)
    with atomic_write(path) as first, atomic_write(other) as second:
        first.write(b"new"), second.write(b"too")
    assert {x.name: x.read_bytes() for x in tmp_path.iterdir()} == {
        "result": b"new",
        "other": b"too",
    }


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "usual").touch()
    with atomic_write(tmp_path / "new"):
        pass
    assert (tmp_path / "new").stat().st_mode == (tmp_path / "usual").stat().st_mode


def test_a_failure_keeps_the_old_file_and_leaves_no_draft(tmp_path):
    path = tmp_path / "result"
    path.write_bytes(b"old")
    with pytest.raises(KeyboardInterrupt), atomic_write(path) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    assert path.read_bytes() == b"old"
    assert list(tmp_path.iterdir()) == [path]


def test_a_link_is_followed_and_permissions_stay(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.write_bytes(b"old")
    target.chmod(0o640)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert link.is_symlink()
    assert target.read_bytes() == b"new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_a_pipe_is_written_and_not_replaced(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with atomic_write(path) as file:
            file.write(b"through")
        assert reader.read() == b"through"
    assert path.is_fifo()


@pytest.mark.parametrize("name", ["folder/", "a\0b"])
def test_what_names_no_file_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="name of a file"), atomic_write(f"{tmp_path}/{name}"):
        pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["missing/result", "."])
def test_an_impossible_path_is_a_clear_error(tmp_path, name):
    with pytest.raises(ResourceError, match="cannot write"), atomic_write(tmp_path / name):
        pass
    assert not list(tmp_path.iterdir())
