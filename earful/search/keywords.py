"""Keywords as an automaton that rewards each letter on the way, and takes it back if the phrase is left unfinished.

It works on folded letters, so a phrase is favoured in any letter case and however it is cut into tokens.
"""

import math
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from earful.search.automaton import LAST_KEY, Automaton
from earful.search.letters import Letters, fold, prefixes
from earful.spacing import has_unspaced

KEYWORD_DEPTH = 3

_FREE_LETTERS = 1.0
"""Too many words start like some keyword for a first letter to earn anything."""
_MOST_LETTERS = 7.0
"""Later ones earn nothing, or a long keyword would replace any word that sounds a little like it."""
_SHORT_LIST, _FREE_FOR_TENFOLD = 100, 2.0
"""In a longer list each keyword is less likely to be said, so each tenfold makes more letters free."""
_LETTERS_IN_A_SYLLABLE = 2.5
"""What a character of a script without spaces counts as."""


class Keywords(NamedTuple):
    automaton: Automaton[Any]
    start: int
    unspellable: tuple[str, ...]


@lru_cache(64)
def compile_keywords(phrases: tuple[str, ...], letters: Letters, reward: float) -> Keywords:
    """`reward` is for each letter, in nats."""
    folded = {phrase: " ".join(fold(phrase).split()) for phrase in phrases}
    usable = {phrase: text for phrase, text in folded.items() if text and letters.can_spell(text)}
    whole = {f" {text}".encode() for text in usable.values()}
    whole |= {text.encode() for text in usable.values() if has_unspaced(text[0])}
    nodes = prefixes(sorted(whole))
    free = _FREE_LETTERS + _FREE_FOR_TENFOLD * math.log10(max(len(set(usable.values())) / _SHORT_LIST, 1))
    earned, kept = np.zeros((2, len(nodes)), np.float32)
    fallbacks = np.zeros((len(nodes), KEYWORD_DEPTH), np.int64)
    for prefix, node in list(nodes.items())[1:]:
        earned[node] = reward * max(min(_length(prefix), _MOST_LETTERS) - free, 0)
        kept[node] = earned[node] if prefix in whole else kept[nodes[prefix[:-1]]]
        # Another phrase may have started within this one.
        fallbacks[node, :2] = (
            node,
            next((nodes[rest] for at in range(1, len(prefix)) if (rest := prefix[at:]) in nodes), 0),
        )
    fallback_weights = earned[fallbacks] + (kept - earned)[:, None]
    fallback_weights[:, 0] = 0
    sources, units, targets = _spelling_arcs(nodes, letters.units).T
    arcs = sources * len(letters.units) + units, earned[targets] - earned[sources], targets
    keys, weights, targets = (
        np.append(it, np.array(last, it.dtype)) for it, last in zip(arcs, (LAST_KEY, 0, 0), strict=True)
    )
    unspellable = tuple(phrase for phrase in phrases if phrase not in usable)
    return Keywords(Automaton(keys, weights, targets, fallbacks, fallback_weights), nodes.get(b" ", 0), unspellable)


def _length(prefix: bytes) -> float:
    text = prefix.decode(errors="ignore").replace(" ", "")
    return len(text) + (0 if text.isascii() else (_LETTERS_IN_A_SYLLABLE - 1) * sum(map(has_unspaced, text)))


def _spelling_arcs(nodes: Mapping[bytes, int], units: Mapping[bytes, int]) -> npt.NDArray[np.int64]:
    """Every step that a unit can take in a trie, as sorted lines of source, unit and target."""
    longest = max(map(len, units))
    arcs = [
        field
        for prefix, node in nodes.items()
        for cut in range(max(len(prefix) - longest, 0), len(prefix))
        if (unit := units.get(prefix[cut:]))
        for field in (nodes[prefix[:cut]], unit, node)
    ]
    table = np.array(arcs, np.int64).reshape(-1, 3)
    return table[np.lexsort((table[:, 1], table[:, 0]))]
