"""Where the threads of a team meet, and where a team becomes smaller.

Every thread holds all the state that is not common, so any but the first may leave at a barrier,
and the others divide the rest of the call between them. None can join in the middle of a call.

The common memory begins with some counters, which `crew.py` sets and watches.
"""

import os
from typing import Any

from llvmlite import ir

from clengine.backend import tuning
from clengine.backend.compiled.crew import TeamCounter
from clengine.backend.compiled.vector import INT32, INT64, declared

YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"


def write_barrier(builder: Any, common: Any, rank: Any) -> None:
    """Wait until the whole team has come. A thread that is no longer in it leaves the kernel."""
    size, passed = (
        _place(builder, common, each) for each in (TeamCounter.SIZE, TeamCounter.PASSED)
    )
    with builder.if_else(builder.icmp_signed("==", builder.load(size), INT64(1))) as (alone, team):
        with alone:
            builder.store(builder.add(builder.load(passed), INT64(1)), passed)
        with team:
            builder.call(_barrier_function(builder.module), [common])
            remaining = builder.load_atomic(size, "monotonic", 8)
            with builder.if_then(builder.icmp_signed(">=", rank, remaining), likely=False):
                builder.ret_void()


def team_size(builder: Any, common: Any) -> Any:
    """The number of threads in the team, which stays the same until the next barrier."""
    return builder.load(_place(builder, common, TeamCounter.SIZE))


def _place(builder: Any, common: Any, counter: TeamCounter) -> Any:
    return builder.gep(builder.inttoptr(common, INT64.as_pointer()), [INT64(int(counter))])


def _barrier_function(module: Any) -> Any:
    """One function for all barriers of a kernel. The last thread to come lets the others go on."""
    function = declared(module, "clengine.barrier", ir.VoidType(), [INT64])
    if function.blocks:
        return function
    function.linkage = "internal"
    function.attributes.add("noinline")
    builder = ir.IRBuilder(function.append_basic_block())
    size, wanted, passed, arrivals = (
        _place(builder, function.args[0], each) for each in TeamCounter
    )
    team, before = builder.load(size), builder.load_atomic(passed, "monotonic", 8)
    arrived = builder.add(builder.atomic_rmw("add", arrivals, INT64(1), "acq_rel"), INT64(1))
    with builder.if_then(builder.icmp_signed("==", arrived, team)):
        builder.store_atomic(INT64(0), arrivals, "monotonic", 8)
        asked = builder.load_atomic(wanted, "monotonic", 8)
        smaller = builder.select(builder.icmp_signed("<", asked, team), asked, team)
        builder.store_atomic(smaller, size, "monotonic", 8)
        builder.store_atomic(builder.add(before, INT64(1)), passed, "release", 8)
        builder.ret_void()
    start, look = builder.block, builder.append_basic_block()
    builder.branch(look)
    builder.position_at_end(look)
    looks = builder.phi(INT64)
    now = builder.load_atomic(passed, "acquire", 8)
    with builder.if_then(builder.icmp_signed("!=", now, before)):
        builder.ret_void()
    with builder.if_then(builder.icmp_signed(">", looks, INT64(tuning.PATIENT_LOOKS))):
        builder.call(declared(module, YIELD, INT32, []), [])
    looks.add_incoming(INT64(0), start)
    looks.add_incoming(builder.add(looks, INT64(1)), builder.block)
    builder.branch(look)
    return function
