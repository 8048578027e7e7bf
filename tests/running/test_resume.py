import json
import random
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from runs import (
    assert_begins_like,
    assert_same_bits,
    checkpoints_of,
    long_spec,
    start,
    steps_in,
    until,
)

import clengine
from clengine.job import timetable
from clengine.running import observers
from tiny import SPEC, command, write

SIMULATED = ["learning=null", "dynamics={duration: 3, tolerance: 0.2}", "record.stride=2"]
RULE = "learning.rule={type: oscillating, period: 2, %s}"
CASES = {
    "adam, carried states, a short batch": [
        "data={inputs: {input: [[0, 1], [1, 0], [1, 1]]}, targets: {output: [[0.5], [-0.5], [0]]}}",
        "learning={rule: {type: equilibrium_propagation, variant: random_sign}, optimizer: adam, "
        "epochs: 3, batch: 2, order: random, reset: previous}",
        "record={metrics: 4, evaluate: train}",
        "sweep.seed.count=3",
    ],
    "leaky oscillating": [RULE % "tau_s: 2, tau_w: 9", "learning.optimizer=sgd"],
    "oscillating with a window": [RULE % "window: 3", "learning.epochs=4"],
    "adaptive simulation": [*SIMULATED, "dynamics.integrator={type: tsit5, dt: 0.5}"],
    "thermal simulation": [*SIMULATED, "dynamics={integrator: euler, duration: 1, temperature: 1}"],
    "descent": [*SIMULATED, "dynamics={integrator: block_descent, duration: 5}"],
}


def stop(done, loss):
    if done < 1:
        raise KeyboardInterrupt


def stop_halfway(done, loss):
    if done >= 0.5:
        raise KeyboardInterrupt


def run_in_bits(checked, backend):
    """Stopped after every turn. Returns the result and the number of stops."""
    for stops in range(200):
        try:
            options = {"backend": backend, "resume": True, "progress": stop}
            return clengine.run(checked, output="bits.nc", **options), stops
        except KeyboardInterrupt:
            assert "interrupted" in xr.load_dataset("bits.nc")["status"].values.ravel()
    raise AssertionError("the run does not get on")


@pytest.mark.parametrize(
    ("case", "backend"),
    [
        *((case, "numpy") for case in CASES),
        *((case, "numba") for case in list(CASES)[::3]),
    ],
)
@pytest.mark.thorough("short batch-numba")
def test_a_run_that_is_stopped_at_every_turn_keeps_every_bit(
    case, backend, step_by_step, monkeypatch
):
    monkeypatch.setattr(observers, "MOST_PATTERNS", 2)  # so that scores and replays stop halfway
    checked = clengine.check(write(), set=CASES[case])
    whole = clengine.run(checked, backend=backend)
    step_by_step()
    result, stops = run_in_bits(checked, backend)
    assert stops >= 3 and (whole["status"] == "done").all()
    assert_same_bits(result, whole)
    assert_same_bits(xr.load_dataset("bits.nc"), whole)


def test_kills_at_random_moments_change_no_bit(caplog):
    whole, dice = clengine.run(long_spec()), random.Random(0)
    for _ in range(3):
        before = checkpoints_of("a.nc")
        process = start("long.yaml", "-o", "a.nc", "--resume")
        until(lambda before=before: set(checkpoints_of("a.nc")) - set(before), process)
        time.sleep(dice.uniform(0, 0.1))
        process.kill()
        assert process.wait() == -signal.SIGKILL
        killed = xr.load_dataset("a.nc")
        assert (killed["status"] == "interrupted").all()
    assert_begins_like(killed, whole)
    step = clengine.predict("a.nc", [[0, 1]], at={"seed": 1}).attrs["step"]
    saved = json.loads(np.load(checkpoints_of("a.nc")[-1])["contents"].item())
    assert step >= saved["shares"][-1]["done"] > 0
    xr.testing.assert_identical(
        *(
            clengine.landscape(each, at={"seed": 1}, step=step, offsets=[0, 1])
            for each in ("a.nc", whole)
        )
    )
    with caplog.at_level("INFO"):
        result = clengine.run("long.yaml", output="a.nc", resume=True)
    assert "Resuming at" in caplog.text
    assert_same_bits(result, whole)
    assert sorted(path.name for path in Path().iterdir()) == [
        "a.nc",
        "a.nc.checkpoint",
        "long.yaml",
    ]


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_a_result_even_in_the_middle_of_an_endless_step(sent):
    endless = [
        "--set=dynamics.duration=1e9",
        "--set=record={trajectories: none}",
        "--backend=numpy",
    ]
    process = start(long_spec(), "-o", "a.nc", *endless, prelude="")
    until(lambda: Path("a.nc").exists(), process)
    time.sleep(0.5)
    process.send_signal(sent)
    _, told = process.communicate(timeout=60)
    assert process.returncode == 130 and "--resume" in told and "Traceback" not in told
    assert (xr.load_dataset("a.nc")["status"] == "interrupted").all()
    assert steps_in("a.nc") == 0 and not list(Path().glob(".*"))


def test_without_an_output_ctrl_c_hands_over_what_there_is(step_by_step):
    step_by_step()

    with pytest.raises(KeyboardInterrupt) as caught:
        clengine.run(write(), backend="numpy", progress=stop_halfway)
    assert caught.value.result["loss"].notnull().values.tolist() == [True, True, False, False]


def learn(*settings, **options):
    settings = ["learning.optimizer.momentum=0.5", "learning.order=shuffled", *settings]
    return clengine.run(write(), set=settings, **{"backend": "numpy"} | options)


@pytest.mark.parametrize(
    "settings",
    [
        ["record={metrics: 4, weights: 4, trajectories: ends, evaluate: train}"],
        [RULE % "window: 4", "record.trajectories=4"],
        [
            "record={metrics: 2, weights: 4, trajectories: none}",
            "sweep.batch={set: learning.batch, values: [1, 2]}",
            "sweep.on={set: energy.drive.w.learn, values: [true, false]}",
        ],
    ],
    ids=["marks that move", "a motion", "a sweep with uneven axes"],
)
def test_more_epochs_extend_a_run(settings, step_by_step):
    whole = learn(*settings, "learning.epochs=7")
    learn(*settings, "learning.epochs=3", output="a.nc")
    step_by_step()
    seen = []
    options = {"output": "a.nc", "resume": True, "progress": lambda done, _: seen.append(done)}
    assert_same_bits(learn(*settings, "learning.epochs=7", **options), whole)
    assert min(seen) >= 3 / 7
    assert sorted(path.name for path in Path().glob("*a.*")) == ["a.nc", "a.nc.checkpoint"]


@pytest.mark.parametrize(("epochs", "tolerance"), [(3, 0), (7, 1e-14)])
def test_an_extended_run_is_thinned_like_the_unbroken_one(epochs, tolerance, monkeypatch, caplog):
    monkeypatch.setattr(timetable, "BUDGET", 2500)
    whole = learn("learning.epochs=21")
    short = learn(f"learning.epochs={epochs}", output="a.nc")
    assert short["step"][1] == (2 if tolerance else 1) and whole["step"][1] == 10
    extended = learn("learning.epochs=21", output="a.nc", resume=True)
    xr.testing.assert_allclose(extended, whole, rtol=tolerance, atol=0)
    assert "again" not in caplog.text
    assert_same_bits(xr.load_dataset("a.1.nc"), short)  # it has records that the longer run lacks


def test_a_finished_run_is_left_alone():
    whole = learn(output="a.nc", resume=True)
    stamps = {path: path.stat().st_mtime_ns for path in Path().glob("a.nc*")}
    write(f"# a comment changes nothing\n{SPEC}", "other name.yaml")
    settings = ["learning.optimizer.momentum=0.5", "learning.order=shuffled"]
    options = {"output": "a.nc", "backend": "numpy", "resume": True, "progress": stop}
    assert_same_bits(clengine.run("other name.yaml", set=settings, **options), whole)
    assert stamps == {path: path.stat().st_mtime_ns for path in Path().glob("a.*")}


def test_any_other_change_is_refused_and_nothing_is_touched():
    np.save("w.npy", np.ones((2, 3)))
    plugin = Path("mine.py")
    plugin.write_text(
        "from clengine.plugin import SiteTerm, hookimpl\n"
        "class Well(SiteTerm):\n    energy = 'v**4 / 10'\n"
        "@hookimpl\ndef clengine_terms():\n    return {'well': Well}\n"
    )
    given = ["--set=energy.drive.w={file: w.npy}", "--set=energy.a={type: well, group: hidden}"]
    given += [write(), "-o", "a.nc", "--plugin", plugin, "--resume", "--backend=numpy"]
    assert command("run", *given).exit_code == 0
    before = Path("a.nc").read_bytes()

    def refusal(*changes):
        done = command("run", *given, *changes)
        assert done.exit_code == 2 and Path("a.nc").read_bytes() == before
        return done.stderr

    assert "(learning.optimizer.rate): a.nc was made with 0.1 here, not 0.2" in refusal(
        "--set=learning.optimizer.rate=0.2", "--set=learning.epochs=9"
    )
    assert "cannot shrink" in refusal("--set=learning.epochs=1")
    assert "backend numpy. Undo that, or run without --resume to" in refusal("--backend=numba")
    first, *groups = SPEC.splitlines(keepends=True)
    write("".join([first, groups[0], groups[2], groups[1], *groups[3:]]))
    assert "tiny.yaml:1 (groups): a.nc was made with the order input, hidden, output" in refusal()
    write()
    np.save("w.npy", np.zeros((2, 3)))
    assert "w.npy is not as it was" in refusal()
    plugin.write_text(plugin.read_text().replace("v**4", "v**6"))
    assert "mine.py is not as it was" in refusal()


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("sweep.r.values={fast: 0.5, slow: 0.01}", "the order slow, fast"),
        ("energy.bias=null", "nothing here, not null"),
    ],
)
def test_a_change_that_is_easy_to_miss_is_refused(change, expected):
    settings = [
        "groups={}",
        "energy={leak: {tau: 2}}",
        "model={type: layered, sizes: [2, 1], activation: tanh}",
    ]
    settings += ["sweep.r={set: learning.optimizer.rate, values: {slow: 0.01, fast: 0.5}}"]
    settings += ["record.trajectories=none"]
    learn(*settings, "learning.epochs=0", output="a.nc")
    with pytest.raises(clengine.SpecError, match=expected):
        learn(*settings, change, output="a.nc", resume=True)


def stopped_halfway(*settings, **options):
    with pytest.raises(KeyboardInterrupt):
        learn(*settings, output="a.nc", progress=stop_halfway, **options)


@pytest.mark.thorough
def test_jax_keeps_every_bit_too(step_by_step):
    settings = ["record={evaluate: train, trajectories: none}", "sweep.seed.count=2"]
    whole = learn(*settings, backend="jax")
    step_by_step()
    stopped_halfway(*settings, backend="jax")
    assert_same_bits(learn(*settings, backend="jax", output="a.nc", resume=True), whole)


def test_a_new_run_moves_the_checkpoint_with_its_result(step_by_step):
    step_by_step()
    stopped_halfway()
    learn("seed=1", output="a.nc")
    seen = []
    result = learn(output="a.1.nc", resume=True, progress=lambda done, _: seen.append(done))
    assert min(seen) >= 0.5
    assert_same_bits(result, learn())


@pytest.mark.parametrize("harm", ["garbled", "deleted", "ahead of its result"])
def test_a_bad_checkpoint_costs_only_time(harm, step_by_step):
    step_by_step()
    stopped_halfway()
    (file,) = checkpoints_of("a.nc")
    if harm == "garbled":
        file.write_bytes(file.read_bytes().replace(b'"done": 2', b'"done": 3')[:-9] + b"x" * 9)
    elif harm == "deleted":
        shutil.rmtree(file.parent)
    else:
        earlier = Path("a.nc").read_bytes()
        learn(output="a.nc", resume=True)
        Path("a.nc").write_bytes(earlier)
    assert_same_bits(learn(output="a.nc", resume=True), learn())
