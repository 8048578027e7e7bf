import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import xarray as xr
from loky import process_executor
from runs import assert_same_bits, long_spec, once_under_way, start, steps_in, until

import clengine
from tiny import command, write

SHORT = ["learning.epochs=30"]
PLUGIN = """
from clengine.plugin import SiteTerm, hookimpl

class Well(SiteTerm):
    energy = "v**4 / 10"

@hookimpl
def clengine_terms():
    return {"well": Well}
"""


def workers():
    return [child for child in psutil.Process().children() if "LokyProcess" in str(child.cmdline())]


def test_processes_give_the_same_bits_although_one_is_killed(caplog, step_by_step):
    step_by_step()
    checked = clengine.check(long_spec(), set=SHORT)
    progress = once_under_way(lambda: [worker.kill() for worker in workers()[:1]])
    spread = clengine.run(checked, jobs=2, progress=progress)
    assert caplog.text.count("died") == 1 and progress.seen == sorted(progress.seen)
    assert_same_bits(spread, clengine.run(checked))
    assert not workers()


GROWING = """
import os
from pathlib import Path

from clengine.plugin import Optimizer, hookimpl

class Growing(Optimizer):
    def update(self, entry):
        import loky.process_executor as loky

        # A worker plans its routines, so this runs there: any growth at all now counts as a leak.
        loky._MAX_MEMORY_LEAK_SIZE, loky._MEMORY_LEAK_CHECK_DELAY = -2**60, 0
        Path(f"{os.getpid()}.pid").touch()
        return -entry.rate * entry.gradient, {}

@hookimpl
def clengine_optimizers():
    return {"growing": Growing}
"""


@pytest.mark.filterwarnings("ignore:A worker")
def test_a_worker_that_is_replaced_for_its_size_has_a_successor(caplog, step_by_step, monkeypatch):
    for name in ("_MAX_MEMORY_LEAK_SIZE", "_MEMORY_LEAK_CHECK_DELAY"):  # to restore them here
        monkeypatch.setattr(process_executor, name, getattr(process_executor, name))
    step_by_step()
    settings = ["learning.optimizer=growing", "sweep.seed.count=2", "record.trajectories=none"]
    checked = clengine.check(write(), set=settings, plugins=[write(GROWING, "mine.py")])
    spread = clengine.run(checked, backend="numpy", jobs=2)
    assert len(list(Path().glob("*.pid"))) > 2 and "died" not in caplog.text
    assert_same_bits(spread, clengine.run(checked, backend="numpy"))


def test_workers_end_with_a_killed_run_and_one_process_resumes_it():
    process = start(long_spec(), "-o", "a.nc", "--jobs=2")
    until(lambda: steps_in("a.nc") and list(Path("a.nc.checkpoint").glob("*.npz")), process)
    children = psutil.Process(process.pid).children()
    process.kill()
    process.wait()
    assert len(children) >= 2
    until(lambda: all(not c.is_running() or c.status() == psutil.STATUS_ZOMBIE for c in children))
    assert (xr.load_dataset("a.nc")["status"] == "interrupted").any()
    checked = clengine.check("long.yaml")
    assert_same_bits(clengine.run(checked, output="a.nc", resume=True), clengine.run(checked))


def test_a_plugin_file_and_lapack_give_the_same_bits_in_processes(monkeypatch):
    plugin = write(PLUGIN, "mine.py")
    settings = ["energy.a={type: well, group: hidden}", "record.trajectories=none"]
    settings.append("sweep.n={set: groups.hidden.size, values: [2, 300]}")
    settings.append("dynamics={integrator: newton, duration: 2}")
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # for the workers alone, as dask has it
    checked = clengine.check(write(), set=settings, plugins=[plugin])
    plugin.unlink()
    assert_same_bits(*(clengine.run(checked, backend="numpy", jobs=jobs) for jobs in (2, 1)))


def test_a_dask_cluster_gives_the_same_bits_through_a_stop_and_a_dead_worker(caplog, step_by_step):
    step_by_step()
    distributed = pytest.importorskip("distributed")
    checked = clengine.check(long_spec(), set=SHORT)
    whole = clengine.run(checked)

    def interrupt():
        raise KeyboardInterrupt

    local = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **local) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        victim = min(client.run(os.getpid).values())
        options = {"output": "a.nc", "scheduler": cluster.scheduler_address, "resume": True}
        with pytest.raises(KeyboardInterrupt):
            clengine.run(checked, progress=once_under_way(interrupt), **options)
        progress = once_under_way(lambda: os.kill(victim, signal.SIGKILL))
        assert_same_bits(clengine.run(checked, progress=progress, **options), whole)
        assert caplog.text.count("Its chunk is run again") == 1
        client.wait_for_workers(2)
        leaver = min(client.nthreads())
        progress = once_under_way(lambda: client.retire_workers([leaver]))
        options = {"scheduler": cluster.scheduler_address, "progress": progress}
        assert_same_bits(clengine.run(checked, **options), whole)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"jobs": 0}, "--jobs: expected 1 to"),
        ({"threads": 0}, "--threads: expected a whole number from 1 up, not 0"),
        ({"jobs": 2, "scheduler": "x"}, "either --jobs or --scheduler"),
        ({"scheduler": "nonsense://x"}, "--scheduler: no dask scheduler answers at nonsense://x"),
    ],
)
def test_bad_workers_are_refused_before_anything_is_written(options, expected):
    done = command("run", write(), *(f"--{name}={value}" for name, value in options.items()))
    assert done.exit_code == 2 and expected in done.stderr
    with pytest.raises(clengine.SpecError) as caught:
        clengine.run(write(), output="a.nc", **options)
    assert expected.replace("--", "") in str(caught.value).replace("'", "")
    assert "--" not in str(caught.value)
    assert list(Path().iterdir()) == [Path("tiny.yaml")]


def test_the_command_writes_utf_8_to_a_pipe_whatever_the_locale():
    """As on Windows, whose encoding for pipes has no Greek letters."""
    words = [sys.executable, "-m", "clengine", "check", write(name="β.yaml")]
    done = subprocess.run(
        words, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, capture_output=True
    )
    assert "β.yaml is fine" in done.stdout.decode()
