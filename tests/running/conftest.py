import pytest

from clengine.running import runner


@pytest.fixture
def step_by_step(monkeypatch):
    """Makes every chunk one step and every turn one call, from when it is called."""

    return lambda: monkeypatch.setattr(runner, "TURN_SECONDS", 0)
