"""Random numbers, keyed by a seed and a place in the spec, so that no draw disturbs another."""

import hashlib

import numpy as np

from clengine.errors import Place


def uniforms(seeds: np.ndarray, place: Place, count: int, first: int = 0) -> np.ndarray:
    """Numbers `first` to `first + count` of each seed's stream, strictly between 0 and 1.

    This is the SplitMix64 generator. Unlike NumPy's, it starts a million streams in one array
    operation, and reads any stretch of them with no state to keep.
    """
    return uniforms_at(seeds, place, np.arange(first, first + count, dtype=np.uint64))


def uniforms_at(seeds: np.ndarray, place: Place, positions: np.ndarray) -> np.ndarray:
    """The numbers at these positions of each seed's stream. Each seed may have a row of them."""
    counters = positions.astype(np.uint64) + np.uint64(1)
    bits = _mixed(keys(seeds, place)[:, None] + counters * np.uint64(0x9E3779B97F4A7C15))
    return ((bits >> 12).view(np.int64) + 0.5) * 2.0**-52


def generator(seed: int, place: Place) -> np.random.Generator:
    return np.random.default_rng(keys(np.array([seed]), place))


def keys(seeds: np.ndarray, place: Place) -> np.ndarray:
    digest = hashlib.blake2b(".".join(map(str, place)).encode(), digest_size=8).digest()
    return _mixed(_mixed(seeds.astype(np.uint64)) ^ np.uint64(int.from_bytes(digest)))


def _mixed(bits: np.ndarray) -> np.ndarray:
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        bits ^= bits >> shift
        bits *= np.uint64(factor)
    return bits ^ (bits >> 31)
