"""How a speech model's tokens spell an n-gram model's words."""

import re
from typing import Any, Generic, NamedTuple

import numpy as np

from earful.errors import SetupError
from earful.search.automaton import LAST_KEY, Array
from earful.search.letters import Letters, fold, numbered, prefixes, spelling_arcs
from earful.search.ngram.arpa import Arpa, wrong
from earful.search.ngram.grammar import Grammar
from earful.spacing import UNSPACED_LETTERS, has_unspaced

_WORD = re.compile(f"[{UNSPACED_LETTERS}]|[^ {UNSPACED_LETTERS}]+")
_CONTROL = re.compile(r"<.*>|\[.*\]")


class Lexicon(NamedTuple, Generic[Array]):
    """A trie of folded letters. Node 0 is between words, and the last is within a word that is not known."""

    keys: Array
    """[arcs], sorted: the node times the number of tokens, plus the unit."""
    targets: Array
    words: Array
    """By node: the word that ends there, or the unknown one."""
    prospects: Array
    """By node: the logarithm of the likeliest word's probability that it may become."""
    tokens: Array
    """[tokens, 3]: its unit, whether it ends the word before it, and its number of letters."""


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
    texts = [token.decode(errors="ignore") for token in letters.of_token]
    # Numbers pass unjudged, or a model of spelt-out text would turn them into words.
    bare = [b"" if text.strip().isdigit() else text.replace(" ", "").encode() for text in texts]
    units, unit_of = numbered(bare)
    closes = [text[:1] == " " or has_unspaced(text[:1]) for text in texts]
    sources, labels, targets = spelling_arcs(nodes, units).T
    tokens = np.stack([unit_of, closes, [len(unit.decode()) for unit in bare]], 1)
    return Lexicon(np.append(sources * len(texts) + labels, LAST_KEY), np.append(targets, 0), words, prospects, tokens)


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
