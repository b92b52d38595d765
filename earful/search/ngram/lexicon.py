"""The words of an n-gram model that a speech model can spell, found by the hashes of their first letters."""

import re
from typing import Any, Generic, NamedTuple

import numpy as np

from earful.errors import SetupError
from earful.search.automaton import Array
from earful.search.letters import Letters, fold, prefixes
from earful.search.ngram.arpa import Arpa, wrong
from earful.search.ngram.grammar import Grammar
from earful.search.word_hashes import hashes_of
from earful.spacing import UNSPACED_LETTERS, has_unspaced

_WORD = re.compile(f"[{UNSPACED_LETTERS}]|[^ {UNSPACED_LETTERS}]+")
_CONTROL = re.compile(r"<.*>|\[.*\]")


class Lexicon(NamedTuple, Generic[Array]):
    """A trie of folded letters. Node 0 is between words, and the last is within a word that is not known."""

    hashes: Array
    """By node, of its letters."""
    keys: Array
    """The same, sorted."""
    targets: Array
    """Each key's node."""
    words: Array
    """By node: the word that ends there, or the unknown one."""
    prospects: Array
    """By node: the logarithm of the likeliest word's probability that it may become."""


def words_of(text: str) -> list[str]:
    """In a script without spaces, each character is a word."""
    return [word for each in _WORD.findall(fold(text)) if (word := each.strip("'"))]


def build_lexicon(arpa: Arpa, grammar: Grammar, letters: Letters) -> Lexicon[Any]:
    probabilities = grammar.automaton.weights[: grammar.words]
    spellings = _spellings(arpa, letters)
    nodes = prefixes(spellings)
    words, prospects = np.full(len(nodes) + 1, grammar.unknown), np.full(len(nodes) + 1, -np.inf, np.float32)
    for spelling, word in spellings.items():  # the likeliest first, so each stops where an earlier one has been
        words[nodes[spelling]], probability = word, probabilities[word]
        while spelling and prospects[node := nodes[spelling]] < probability:
            prospects[node], spelling = probability, spelling[:-1]
    prospects[0], prospects[-1] = 0, probabilities[grammar.unknown]
    hashes = np.append(hashes_of(nodes), np.iinfo(np.int64).max)  # so that every search of the keys lands on one
    order = np.argsort(hashes)
    return Lexicon(hashes, hashes[order], order, words, prospects)


def _spellings(arpa: Arpa, letters: Letters) -> dict[bytes, int]:
    """Of words that differ only in letter case, the likeliest stands for all."""
    level = arpa.levels[0]
    spellings: dict[bytes, int] = {}
    misfits: list[int] = []
    fitting = single = 0.0
    for number in np.argsort(-level.probabilities, kind="stable").tolist():
        word, share = arpa.words[number].decode(errors="replace"), float(np.exp(level.probabilities[number]))
        if word.startswith(("▁", "Ġ", "##")) or word.endswith("@@"):
            raise wrong(arpa.path, level.lines[number], f"{word[:50]} is a part of a word. {_ADVICE}")
        if _CONTROL.fullmatch(word) or not (parts := words_of(word)):
            continue
        if len(parts) > 1 or not letters.can_spell(parts[0]):
            misfits.append(number)
            continue
        spellings.setdefault(parts[0].encode(), number)
        fitting += share
        single += share * (len(parts[0]) == 1 and not has_unspaced(parts[0]))
    if misfits and np.exp(level.probabilities[misfits]).sum() > fitting:
        cause = f"the speech model cannot write {arpa.words[misfits[0]][:50].decode(errors='replace')} as one word"
        raise wrong(arpa.path, level.lines[misfits[0]], f"{cause}, nor most of the others. {_ADVICE}")
    if not spellings:
        raise SetupError(f"{arpa.path} has no words. {_ADVICE}", "lm")
    if single > 0.9 * fitting:
        raise wrong(arpa.path, level.lines[next(iter(spellings.values()))], f"its units are single letters. {_ADVICE}")
    return spellings


_ADVICE = "A model of whole words in its alphabet is needed; `earful lm` makes one from text."
