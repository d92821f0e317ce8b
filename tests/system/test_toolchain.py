import ctypes
import os
import subprocess
import sys

import pytest

from tenfuse import ResourceError
from tenfuse.system.toolchain import Compilation, build_library, evict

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


def test_a_file_is_compiled_once_for_all_libraries_with_the_same_headers(tmp_path, monkeypatch):
    log, logging = tmp_path / "log", tmp_path / "logging-cc"
    logging.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec cc "$@"\n')
    logging.chmod(0o700)
    monkeypatch.setenv("CC", str(logging))
    common = {"answer.c": '#include "n.h"\nint answer(void) { return N; }', "n.h": "#define N 42"}
    for other in "ab":
        library = ctypes.CDLL(build_library({**common, "other.c": f"int {other} = 1;"}, []))
        assert library.answer() == 42 and ctypes.c_int.in_dll(library, other).value == 1
    assert [log.read_text().count(f"-c {x}.c") for x in ("answer", "other")] == [1, 2]
    assert ctypes.CDLL(build_library({**common, "n.h": "#define N 7"}, [])).answer() == 7


def test_a_file_may_start_before_the_others_are_written():
    with Compilation([]) as compilation:
        compilation.start(SOURCES)
        twice = "int answer(void); int twice(void) { return 2 * answer(); }"
        assert ctypes.CDLL(compilation.library({**SOURCES, "twice.c": twice})).twice() == 84


def test_an_error_in_the_passes_stops_the_files_that_have_started(cache, tmp_path, monkeypatch):
    slow, pipe = tmp_path / "slow-cc", tmp_path / "pipe"
    os.mkfifo(pipe)
    slow.write_text(f"#!/bin/sh\necho $$ > {pipe}\nexec sleep 600\n")
    slow.chmod(0o700)
    monkeypatch.setenv("CC", str(slow))
    with pytest.raises(KeyError), Compilation([]) as compilation:
        compilation.start(SOURCES)
        process = int(pipe.read_text())
        raise KeyError
    with pytest.raises(ProcessLookupError):
        os.kill(process, 0)
    assert not list(cache.glob("*/*"))


def test_a_damaged_entry_is_built_again():
    build_library(SOURCES, []).write_bytes(b"\x7fELF")
    assert ctypes.CDLL(build_library(SOURCES, [])).answer() == 42


def test_processes_fill_the_cache_at_once(cache):
    builders = [
        subprocess.Popen([sys.executable, "-c", BUILD], stdout=subprocess.PIPE) for _ in range(3)
    ]
    (library,) = {builder.communicate()[0].decode().strip() for builder in builders}
    assert ctypes.CDLL(library).answer() == 42
    assert [str(path) for path in cache.glob("libraries-*/*")] == [library]
    assert len(list(cache.glob("objects-*/*"))) == 1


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
