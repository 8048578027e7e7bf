import pytest

from clengine.running import runner, session


@pytest.fixture
def step_by_step(monkeypatch):
    """Makes every chunk one step and every turn one call, from when it is called."""

    def hurry():
        monkeypatch.setattr(session, "CHUNK_SECONDS", 0)
        monkeypatch.setattr(runner, "TURN_SECONDS", 0)
        monkeypatch.setattr(runner, "PATIENCE", 0)

    return hurry
