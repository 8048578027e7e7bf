"""A long search for faults with random specs.

    python tests/generated/search.py --first 1000 --count 500 --checks mathematics numba

The checks take turns, one seed each. A check that is named twice gets twice as many.
To see the spec of a seed, and the whole of its fault:

    python tests/generated/search.py --first 1234 --checks numba --show
"""

import argparse
import faulthandler
import gc
import itertools
import logging
import sys
import time
from collections import Counter

import yaml
from checks import CHECKS, check


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=1, help="how many specs")
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=list(CHECKS))
    parser.add_argument("--without", nargs="+", default=[], help="features never to draw")
    parser.add_argument("--always", nargs="+", default=[], help="features to draw where possible")
    parser.add_argument("--show", action="store_true", help="print each spec, and stop at a fault")
    parser.add_argument("--limit", type=int, default=120, help="seconds until a spec has hung")
    options = parser.parse_args()
    logging.getLogger("clengine").setLevel(logging.ERROR)  # these phases are too short to settle
    gc.set_threshold(500_000)  # as the command does: planning makes many small objects
    passed, failed, compared = Counter(), Counter(), Counter()
    seeds = range(options.first, options.first + options.count)
    for seed, name in zip(seeds, itertools.cycle(options.checks)):
        if options.show:
            spec = CHECKS[name][0](seed, options.without, options.always)
            print(yaml.safe_dump(spec, sort_keys=False, default_flow_style=None, width=200))
        print(f"{seed} {name}", end=" ", flush=True)
        faulthandler.dump_traceback_later(options.limit, exit=True)  # a kernel ignores signals
        start, verdict = time.process_time(), "ok"
        try:
            compared += check(name, seed, options.without, options.always)
            passed[name] += 1
        except Exception as error:
            if options.show:
                raise
            failed[name] += 1
            verdict = f"FAULT {type(error).__name__}: {' '.join(str(error).split())[:200]}"
        print(f"{time.process_time() - start:.1f}s {verdict}", flush=True)
    for name in passed | failed:
        print(f"{name}: {passed[name]} passed, {failed[name]} failed")
    if compared:
        print("compared:", ", ".join(f"{kind} {count}" for kind, count in compared.items()))
    return int(bool(failed))


if __name__ == "__main__":
    sys.exit(main())
