"""Keep a test run apart from the user's build cache, verify each pass, and repeat each time."""

import os
import signal
import tempfile

import pytest
from hypothesis import settings
from support import gpus

settings.register_profile("repeatable", deadline=None, derandomize=True)
settings.load_profile("repeatable")


def pytest_addoption(parser):
    parser.addoption("--forbid-skips", action="store_true", help="fail a test that is skipped")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--forbid-skips"):
        report.outcome, report.longrepr = "failed", f"may not be skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(params=["opencl", "cuda"])
def target(request):
    """Each kind of GPU, ready to run."""
    return gpus.ready(request.param)


def pytest_configure(config):
    # A background job ignores Ctrl-C, and the tests that end an endless loop with it would hang.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if hasattr(config, "workerinput"):
        return  # An xdist worker inherits the environment, and so shares the run's builds.
    folder = tempfile.TemporaryDirectory(prefix="tenfuse-tests-")
    patch = pytest.MonkeyPatch()
    patch.setenv("TENFUSE_CACHE", os.path.join(folder.name, "cache"))
    patch.setenv("TENFUSE_VERIFY", "1")
    patch.setenv("ORT_DISABLE_TELEMETRY", "1")
    config.add_cleanup(folder.cleanup)
    config.add_cleanup(patch.undo)
