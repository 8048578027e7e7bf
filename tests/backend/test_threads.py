"""How many threads there are. A team's pace is tried on made-up times, so no test has a clock."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import clengine
from clengine.backend import base, reference, tuning
from clengine.backend.blas_threads import load_scipy, one_blas_thread
from clengine.backend.compiled import crew
from clengine.backend.compiled.pace import Pace
from tiny import write


@pytest.mark.parametrize(
    ("threads", "variable", "expected"),
    [
        (None, "", 8),
        (3, "", 3),
        (99, "", 8),
        (5, "1", 5),
        (None, "2", 2),
        (None, "4,2", 4),
        (None, "99", 8),
        (None, "0", 8),
        (None, "many", 8),
    ],
)
def test_the_limit_is_the_argument_or_else_the_variable(threads, variable, expected, monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert base.usable_cores(threads) == expected


def test_a_network_takes_a_limit(monkeypatch):
    monkeypatch.setattr("loky.cpu_count", lambda: 8)
    assert clengine.Network(write(), threads=3)._backend.cores == 3
    with pytest.raises(clengine.SpecError, match=r"^threads: expected a whole number"):
        clengine.Network(write(), threads=1.5)


def blas_threads():
    return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}


def test_blas_has_one_thread_until_the_last_user_has_left():
    load_scipy()
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("this BLAS cannot be given two threads")
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        assert blas_threads() == {1}
        second.__exit__(None, None, None)
        assert blas_threads() == {2}


def test_a_network_on_numpy_calls_blas_with_one_thread(monkeypatch):
    seen, run = set(), reference.Executable.run
    monkeypatch.setattr(
        reference.Executable, "run", lambda self: seen.update(blas_threads()) or run(self)
    )
    load_scipy()
    with threadpool_limits(2, "blas"):
        clengine.Network(write(), backend="numpy").relax({"input": [1, 1]})
    assert seen <= {1} and bool(seen) == bool(blas_threads())


def seconds_for(pace, speeds, calls, barriers=10_000):
    """Of calls that take one thread a second. `speeds` has each size's, relative to that."""
    seconds = 0.0
    for _ in range(calls):
        left = barriers
        pace.begin_call()
        while left:
            speed = barriers * speeds[pace.threads]
            passed = left if pace.threads == 1 else min(left, max(1, tuning.LOOK_SECONDS * speed))
            pace.note(passed, passed / speed)
            left, seconds = left - passed, seconds + passed / speed
    return seconds


SCALING = {1: 1, 2: 2, 4: 4, 8: 8, 12: 12}
CRAWLING = {1: 1, 2: 0.01, 4: 0.01, 8: 0.01, 12: 0.01}


@pytest.mark.parametrize("barriers", [100, 10_000])
@pytest.mark.parametrize(
    "speeds",
    [SCALING, {1: 1, 2: 1.8, 4: 3, 8: 2, 12: 1}, {1: 1, 2: 0.15, 4: 0.1, 8: 0.1, 12: 0.1}],
)
def test_a_team_comes_close_to_its_best_size(speeds, barriers):
    assert seconds_for(Pace(12), speeds, 1000, barriers) < 1.05 * 1000 / max(speeds.values())


def test_a_team_shrinks_within_a_call_when_other_jobs_come_and_grows_when_they_go():
    pace = Pace(12)
    seconds_for(pace, SCALING, 50)
    assert pace.threads == 12
    assert seconds_for(pace, CRAWLING, 1) < 1.5 and pace.threads == 1
    assert seconds_for(pace, CRAWLING, 200) < 1.05 * 200
    seconds_for(pace, SCALING, 20)
    assert pace.threads == 12


def test_a_team_that_cannot_be_completed_calls_no_kernel(monkeypatch):
    """Its other threads would wait at the first barrier for ever."""
    calls, start, started = [], threading.Thread.start, []

    def two_at_most(thread):
        if len(started) == 2:
            raise RuntimeError("can't start new thread")
        started.append(start(thread))

    memory = np.zeros(64, np.uint8)
    team = crew.Crew(lambda *arguments: calls.append(arguments), [memory] * 3, memory, False)
    monkeypatch.setattr(threading.Thread, "start", two_at_most)
    with pytest.raises(RuntimeError, match="start new thread"):
        team.run(0, 1)
    team.threads.shutdown()
    assert not calls


def test_blas_is_limited_whichever_thread_asks():
    def threads_inside():
        with one_blas_thread():
            return {each["num_threads"] for each in threadpool_info() if each["user_api"] == "blas"}

    load_scipy()
    with threadpool_limits(2, "blas"):
        assert threads_inside() == {1}
        with ThreadPoolExecutor(1) as other:
            assert other.submit(threads_inside).result() == {1}
        assert {e["num_threads"] for e in threadpool_info() if e["user_api"] == "blas"} == {2}
