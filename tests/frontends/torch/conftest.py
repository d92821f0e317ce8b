import logging

import pytest


@pytest.fixture(autouse=True)
def _no_trace_log(monkeypatch):
    """Pytest listens to a logger that does not propagate, and torch then prints every graph."""
    log = logging.getLogger("torch.__trace")
    monkeypatch.setattr(log, "propagate", True)
    monkeypatch.setattr(log, "handlers", [])
