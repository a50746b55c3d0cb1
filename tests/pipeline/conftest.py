import pytest


@pytest.fixture
def undrawn(monkeypatch):
    """Pages that are made in this process get no SVG or PDF files, which take most of the time."""
    monkeypatch.setattr("snrbench.report.exports.engine_runs", lambda: False)
