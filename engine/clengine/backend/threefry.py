"""Threefry-2x32 with 20 rounds: the generator of every draw inside a routine.

It is from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as 1, 2, 3" (2011).
For each key it maps the 2**64 counters one to one to pairs of words, so no two draws overlap.
"""

from typing import Any

ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
PARITY = 0x1BD11BDA


def threefry(key: tuple[Any, Any], counter: tuple[Any, Any]) -> tuple[Any, Any]:
    """Each word is an array or a vector of unsigned 32-bit integers."""
    keys = [key[0], key[1], key[0] ^ key[1] ^ PARITY]
    first, second = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, 6):
        for bits in ROTATIONS[(group - 1) % 2]:
            first = first + second
            second = ((second << bits) | (second >> (32 - bits))) ^ first
        first = first + keys[group % 3]
        second = second + keys[(group + 1) % 3] + group
    return first, second


def usable_bits(itemsize: int) -> int:
    """Of a word, so that `(bits + 0.5) / 2**count` is exact and lies strictly inside 0 to 1."""
    return 32 if itemsize == 8 else 23
