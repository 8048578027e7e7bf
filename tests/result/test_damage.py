import gc
from pathlib import Path

import pytest

import clengine
from tiny import command, decay


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_damaged_result_is_refused_and_left_alone():
    decay(output="a.nc")
    whole = Path("a.nc").read_bytes()
    # HDF5 begins each of its structures with such a word. Each kind fails in its own way.
    places = [whole.index(word) for word in (b"HDF", b"OHDR", b"GCOL")] + [whole.rindex(b"OHDR")]
    harmed = [whole[:k] + bytes(16) + whole[k + 16 :] for k in places]
    for content in [b"", whole[: len(whole) // 2], *harmed]:
        Path("a.nc").write_bytes(content)
        with pytest.raises(clengine.SpecError, match=r"cannot open a\.nc: .*damaged"):
            clengine.read("a.nc")
    with pytest.raises(clengine.SpecError, match="damaged"):
        decay(output="a.nc", resume=True)
    assert Path("a.nc").read_bytes() == harmed[-1]
    done = command("plot", "a.nc")
    assert done.exit_code == 2 and done.stderr.count("\n") == 1
    gc.collect()  # a half-opened file would complain now
