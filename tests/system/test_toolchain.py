import ctypes
import os
import subprocess
import sys

import pytest

from tenfuse import ResourceError
from tenfuse.system.toolchain import build_library, evict

SOURCES = {"answer.c": "int answer(void) { return 42; }"}
BUILD = f"from tenfuse.system.toolchain import build_library; print(build_library({SOURCES!r}, []))"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TENFUSE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_build_is_reused_until_sources_or_flags_change():
    first = build_library(SOURCES, [])
    inode = first.stat().st_ino
    assert build_library(SOURCES, []).stat().st_ino == inode
    assert build_library(SOURCES, ["-O1"]) != first
    assert (
        ctypes.CDLL(build_library({"answer.c": "int answer(void) { return 7; }"}, [])).answer() == 7
    )


def test_a_damaged_entry_is_built_again():
    build_library(SOURCES, []).write_bytes(b"\x7fELF")
    assert ctypes.CDLL(build_library(SOURCES, [])).answer() == 42


def test_processes_fill_the_cache_at_once(cache):
    builders = [
        subprocess.Popen([sys.executable, "-c", BUILD], stdout=subprocess.PIPE) for _ in range(3)
    ]
    (library,) = {builder.communicate()[0].decode().strip() for builder in builders}
    assert ctypes.CDLL(library).answer() == 42
    assert [str(path) for path in cache.glob("*/*")] == [library]


def test_the_cache_is_private(cache):
    build_library(SOURCES, [])
    assert cache.stat().st_mode & 0o777 == 0o700
    cache.chmod(0o777)
    with pytest.raises(ResourceError, match="other users can write"):
        build_library(SOURCES, [])


def test_a_missing_or_failing_compiler_is_a_clear_error(cache, monkeypatch):
    with pytest.raises(ResourceError, match="C compiler failed"):
        build_library({"bad.c": "not C"}, [])
    assert not list(cache.glob("*/*"))
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(ResourceError, match=r"was not found\. Install gcc"):
        build_library(SOURCES, [])


def test_ctrl_c_stops_the_compilers_and_leaves_nothing(cache, tmp_path, monkeypatch):
    slow = tmp_path / "slow-cc"
    slow.write_text("#!/bin/sh\nsleep 60 &\nkill -INT $PPID\nwait\n")
    slow.chmod(0o700)
    monkeypatch.setenv("CC", str(slow))
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler); {BUILD}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, timeout=30)
    assert b"KeyboardInterrupt" in done.stderr
    assert not list(cache.glob("*/*"))


def test_eviction_drops_the_least_recent_entries_and_what_killed_builds_left(tmp_path):
    for name in ("new.so", "old.so", "draft"):
        (tmp_path / name).write_bytes(bytes(60_000))
    for name in ("building-now", "building-killed"):
        (tmp_path / name).mkdir()
    for name in ("old.so", "draft", "building-killed"):
        os.utime(tmp_path / name, (0, 0))
    evict(tmp_path, ".so", 100_000, 600)
    assert sorted(os.listdir(tmp_path)) == ["building-now", "new.so"]
