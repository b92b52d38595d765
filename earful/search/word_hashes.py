"""Letters as 64-bit polynomial hashes, so that a word grows by any number of them in one multiplication and one sum."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, Generic, NamedTuple

import numpy as np
import numpy.typing as npt

from earful.search.automaton import Array

Numbers = npt.NDArray[np.int64]

_BASE, _MASK = 0x1D8E4E27C47D124F, 2**64 - 1


class Spelling(NamedTuple, Generic[Array]):
    """Some texts. Followed by one of them, a word's hash becomes hash * factor + offset."""

    factors: Array
    offsets: Array
    letters: Array
    """How many each has."""


def spelling_of(texts: Sequence[str]) -> Spelling[Any]:
    encoded = [text.encode() for text in texts]
    factors = np.power(np.int64(_BASE), np.array(list(map(len, encoded)), np.int64))
    offsets = _signed([reduce(_followed, text, 0) for text in encoded])
    return Spelling(factors, offsets, np.array(list(map(len, texts)), np.int64))


def joined(spelling: Spelling[Any], firsts: npt.NDArray[np.intp]) -> Spelling[Any]:
    """The texts from each of `firsts` up to the next, as one."""
    factors, offsets, letters = spelling
    ends = np.repeat(np.append(firsts[1:], len(factors)), np.diff(firsts, append=len(factors)))
    to_the_end = np.append(np.cumprod(factors[::-1])[::-1], 1)
    later = to_the_end[1:] * _inverse(to_the_end[ends])
    sums = (np.add.reduceat(each, firsts) for each in (offsets * later, letters))
    return Spelling(np.multiply.reduceat(factors, firsts), *sums)


def hashes_of(nodes: Mapping[bytes, int]) -> Numbers:
    """For a trie whose root is first, and whose other nodes come after their parents."""
    hashes = [0]
    for prefix in list(nodes)[1:]:
        hashes.append(_followed(hashes[nodes[prefix[:-1]]], prefix[-1]))
    return _signed(hashes)


def _followed(word: int, byte: int) -> int:
    return (word * _BASE + byte + 1) & _MASK


def _signed(hashes: list[int]) -> Numbers:
    return np.array(hashes, np.uint64).view(np.int64)


def _inverse(odd: Numbers) -> Numbers:
    """Modulo 2⁶⁴, by Newton's method: an odd number is its own to three bits, and each round doubles them."""
    inverse = odd
    for _ in range(5):
        inverse = inverse * (2 - odd * inverse)
    return inverse
