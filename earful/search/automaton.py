"""Weighted automata with back-off, as arrays. N-gram models and keywords are both these.

Each state lists all that it backs off to, so following an arc is one search of a sorted array,
with no loop and no branch. That suits a whole batch on a GPU as well as a few rows on a CPU.
"""

from typing import Generic, NamedTuple, TypeVar

Array = TypeVar("Array")

LAST_KEY = 2**62
"""It ends `keys`, so that every search lands on an entry."""


class Automaton(NamedTuple, Generic[Array]):
    keys: Array
    """[arcs], sorted: the source state times the number of labels, plus the label."""
    weights: Array
    targets: Array
    fallbacks: Array
    """[states, depth]: the state itself, and those to try after it. With no arc there either, it ends in the last."""
    fallback_weights: Array
    """[states, depth]: what it costs to get to each."""
