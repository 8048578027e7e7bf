"""A dask cluster whose workers are threads of this process, so that a test can see into them.

They talk over TLS all the same. `test_workers.py` kills a worker that is a process.
"""

import pickle

import numpy as np
import pytest
from runs import assert_same_bits, once_under_way, until

import clengine
from clengine.result.shards import Shard
from clengine.running.packing import packed
from clengine.running.parcel import Parcel
from clengine.running.runner import Runner
from tiny import write

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")
Status = distributed.core.Status
SETTINGS = ["sweep.seed.count=4", "learning.epochs=6", "record.trajectories=none"]


@pytest.fixture(scope="module")
def secured():
    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        dask.config.set({"distributed.worker.memory.pause": False}),  # only a test pauses one
        distributed.LocalCluster(0, processes=False, security=True, **local) as cluster,
    ):
        yield cluster


@pytest.fixture
def cluster(secured, step_by_step):
    step_by_step()
    secured.scale(2)
    secured.wait_for_workers(2)
    return secured


@pytest.fixture
def sent(monkeypatch):
    """The type of each thing that is sent to a worker."""
    types, scatter = [], distributed.Client.scatter

    def noted(client, data, **options):
        types.append(type(data))
        return scatter(client, data, **options)

    monkeypatch.setattr(distributed.Client, "scatter", noted)
    return types


def set_status(cluster, worker, status):
    cluster.loop.add_callback(setattr, worker, "status", status)
    until(lambda: cluster.scheduler.workers[worker.address].status == status)


def test_a_cluster_with_tls_gets_data_and_shards_once_and_keeps_nothing(cluster, sent, monkeypatch):
    submit, tasks = distributed.Client.submit, []

    def noted(client, function, *arguments, **options):
        tasks.append(arguments)
        return submit(client, function, *arguments, **options)

    monkeypatch.setattr(distributed.Client, "submit", noted)
    checked = clengine.check(write(), set=SETTINGS)
    assert cluster.scheduler_address.startswith("tls://")
    assert_same_bits(clengine.run(checked, scheduler=cluster), clengine.run(checked))
    assert sent.count(Parcel) == 2 and sent.count(Shard) <= 4 and len(tasks) > 20
    assert not any(part.arrays for task in tasks for part in task if isinstance(part, Shard))
    until(lambda: not any(worker.data for worker in cluster.workers.values()))


def test_a_worker_that_pauses_before_its_turn_costs_nothing(cluster, sent, monkeypatch, caplog):
    """It pauses when the run has chosen it already, and dask would keep the task for it."""
    submit, tasks = distributed.Client.submit, []
    worker = next(iter(cluster.workers.values()))

    def pausing(client, *arguments, workers, **options):
        tasks.append(workers[0])
        if tasks.count(worker.address) == 2:
            worker.status = Status.paused
        return submit(client, *arguments, workers=workers, **options)

    monkeypatch.setattr(distributed.Client, "submit", pausing)
    checked = clengine.check(write(), set=SETTINGS)
    with distributed.Client(cluster, set_as_default=False) as client:
        assert_same_bits(clengine.run(checked, scheduler=client), clengine.run(checked))
        assert worker.status == Status.paused and tasks.count(worker.address) == 2
        assert sent.count(Parcel) == 2 and "died" not in caplog.text
        assert client.status == "running"
        set_status(cluster, worker, Status.running)
        until(lambda: not any(worker.data for worker in cluster.workers.values()))


def test_workers_that_have_left_are_not_counted_as_deaths(cluster, monkeypatch, caplog):
    """The scheduler lists one that is gone by the time its data is sent, again and again."""
    scatter, count = distributed.Client.scatter, iter(range(12))

    def too_late(client, data, workers, **options):
        gone = [f"{workers[0]}0"]
        return scatter(client, data, gone if next(count, None) is not None else workers, **options)

    monkeypatch.setattr(distributed.Client, "scatter", too_late)
    checked = clengine.check(write(), set=SETTINGS)
    assert_same_bits(clengine.run(checked, scheduler=cluster), clengine.run(checked))
    assert "died" not in caplog.text


def test_a_worker_that_has_lost_its_shard_is_sent_it_again(cluster, sent):
    """dask moves a worker's data to disk and back when its memory is short."""

    def spill():
        for worker in cluster.workers.values():
            for key, value in list(worker.data.items()):
                if isinstance(value, Parcel):
                    worker.data[key] = pickle.loads(pickle.dumps(value))

    checked = clengine.check(write(), set=[*SETTINGS, "sweep=null"])
    spread = clengine.run(checked, scheduler=cluster, progress=once_under_way(spill))
    assert_same_bits(spread, clengine.run(checked))
    assert sent == [Parcel, Shard, Shard]


def test_an_error_on_a_worker_is_not_taken_for_its_death(cluster, monkeypatch):
    def fail(*_):
        raise OSError("the disk of a plugin")

    monkeypatch.setattr(Runner, "turn", fail)
    with pytest.raises(OSError, match="the disk of a plugin"):
        clengine.run(write(), scheduler=cluster)


def test_what_is_no_scheduler_is_refused(cluster):
    with distributed.Client(cluster, set_as_default=False) as closed:
        pass
    for scheduler, expected in [(8786, "not 8786"), (closed, "closed")]:
        with pytest.raises(clengine.SpecError, match=expected):
            clengine.run(write(), scheduler=scheduler)


def test_a_parcel_holds_the_data_once_and_without_a_copy():
    rows = np.random.default_rng(0).random((50_000, 2))
    given = {"data.inputs.input": rows, "data.targets.output": rows[:, :1], "dtype": "float32"}
    cohorts = clengine.check(write(), set=given).job.cohorts
    train = cohorts[0].setup.data.train
    parcel = packed(Runner(cohorts, "numba"))
    size = train.inputs["input"].nbytes + train.targets["output"].nbytes
    assert size < len(pickle.dumps(parcel)) < 1.1 * size
    assert any(np.shares_memory(buffer, train.inputs["input"]) for buffer in parcel.buffers)


def test_a_worker_of_another_version_is_named():
    with pytest.raises(clengine.RunError, match=r"of clengine 0\.0, but a worker has"):
        _ = Parcel(b"", [], "0.0").runner
