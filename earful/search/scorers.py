"""What a language model and keywords add to a token's score, for all hypotheses at once on the device.

A hypothesis's context is four integers, which a search carries along and need not understand.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import torch

from earful.kernels.backend import Backend
from earful.search.automaton import LAST_KEY, Automaton
from earful.search.guidance import Guidance, WordCosts
from earful.search.keywords import KEYWORD_DEPTH, Keywords
from earful.search.letters import Letters
from earful.search.ngram.lexicon import Lexicon
from earful.search.ngram.store import LanguageModel
from earful.search.word_hashes import Spelling

CONTEXT_FIELDS = 4
_HISTORY, _WORD, _PHRASE, PHRASE_BASE = range(CONTEXT_FIELDS)
"""The n-gram state, the lexicon's node, the keywords' state, and where that automaton lies among the batch's."""

_KEPT_ARCS, _KEPT_STATES = 1 << 19, 1 << 18
"""The room for keywords that graphs can read. A batch with more runs without graphs."""

Tensor = torch.Tensor


def follow(
    automaton: Automaton[Tensor], size: int, states: Tensor, labels: Tensor, bases: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The weights and targets of [rows, labels] from [rows] states. `size` is the number of labels there are."""
    states = states if bases is None else states + bases
    fallbacks, costs = automaton.fallbacks.index_select(0, states), automaton.fallback_weights.index_select(0, states)
    sources = fallbacks.long() if bases is None else fallbacks + bases[:, None]
    wanted = torch.add(labels[:, :, None], sources[:, None], alpha=size)
    arcs = torch.searchsorted(automaton.keys, wanted)
    is_found, depth = (automaton.keys.take(arcs) == wanted).max(2)
    arcs = arcs.gather(2, depth[:, :, None])[:, :, 0]
    weights = torch.where(is_found, automaton.weights.take(arcs) + costs.gather(1, depth), costs[:, -1:])
    return weights, torch.where(is_found, automaton.targets.take(arcs), fallbacks[:, -1:])


class WordScorer:
    """A word is charged as it is spelt, for the likeliest that it may become, and settled when it ends."""

    def __init__(self, model: LanguageModel, costs: WordCosts, letters: Letters, device: torch.device) -> None:
        automaton, self._size, self.start, unknown = model.grammar
        self._grammar = Automaton(*(torch.from_numpy(array).to(device) for array in automaton))
        self._lexicon = lexicon = Lexicon(*(torch.from_numpy(array).to(device) for array in model.lexicon))
        self._weight, self._lost = costs.weight, len(lexicon.words) - 1
        prospects = lexicon.prospects + costs.word_bonus
        prospects[-1] += costs.unknown_word
        prospects[0] = 0
        self._prospects = costs.weight * prospects
        self._settlements = costs.weight * (costs.word_bonus + costs.unknown_word * (lexicon.words == unknown))
        self._tokens = Spelling(*(torch.from_numpy(array).to(device) for array in letters.spellings))
        self._closes = torch.from_numpy(letters.ends_word).to(device)
        self._letter_cost = costs.weight * costs.unknown_letter

    def end_word(self, histories: Tensor, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """The whole score of each row's word if it ended here, and the history after it."""
        weights, following = follow(self._grammar, self._size, histories, self._lexicon.words.take(nodes)[:, None])
        scores = torch.add(self._settlements.take(nodes), weights[:, 0], alpha=self._weight)
        return scores * (nodes != 0), torch.where(nodes != 0, following[:, 0], histories)

    def owed(self, histories: Tensor, nodes: Tensor) -> Tensor:
        return self.end_word(histories, nodes)[0] - self._prospects.take(nodes)

    def extend(
        self, histories: Tensor, nodes: Tensor, tokens: Tensor, runs: Spelling[Tensor] | None
    ) -> tuple[Tensor, Tensor, Tensor]:
        lexicon, closes = self._lexicon, self._closes.take(tokens)
        factors, offsets, letters = (each.take(tokens) for each in self._tokens)
        word_scores, after_word = self.end_word(histories, nodes)
        wanted = offsets.addcmul_(lexicon.hashes.take(nodes)[:, None].masked_fill(closes, 0), factors)
        if runs:
            wanted, letters = torch.addcmul(runs.offsets, wanted, runs.factors), letters.add_(runs.letters)
        places = torch.searchsorted(lexicon.keys, wanted)
        is_lost = lexicon.keys.take(places) != wanted
        targets = lexicon.targets.take(places).masked_fill_(is_lost, self._lost)
        scores = self._prospects.take(targets) - self._prospects.take(nodes)[:, None]
        scores.addcmul_(word_scores[:, None], closes).add_(letters.mul_(is_lost), alpha=self._letter_cost)
        return scores, torch.where(closes, after_word[:, None], histories[:, None]), targets


class Tables:
    """What all of a network's searches share."""

    def __init__(self, guidance: Guidance, backend: Backend) -> None:
        self.guidance, self.backend = guidance, backend
        self.units = torch.from_numpy(guidance.letters.unit_of).to(backend.device)
        model = guidance.language_model
        self.words = WordScorer(model, guidance.costs, guidance.letters, backend.device) if model else None


class Scorers:
    """One search's. Each clip has its own keywords, and one with none is scored as if no clip had any."""

    def __init__(self, tables: Tables) -> None:
        self._tables, self._words, self._size = tables, tables.words, len(tables.guidance.letters.units)
        self.units = tables.units
        self._kept: Automaton[Tensor] | None = None
        self._loaded: list[Keywords] | None = None
        self._bases: dict[int, int] = {}
        self.has_keywords = False
        self.load([])

    @property
    def is_idle(self) -> bool:
        return not self._words and not self.has_keywords

    @property
    def suits_graphs(self) -> bool:
        return not self.has_keywords or self._phrases is self._kept

    def keep_in_place(self) -> None:
        """Before graphs are captured: from now on, keywords go into buffers that never move."""
        sizes = [(_KEPT_ARCS,)] * 3 + [(_KEPT_STATES, KEYWORD_DEPTH)] * 2
        self._kept = Automaton(*(it.new_zeros(size) for it, size in zip(self._phrases, sizes, strict=True)))
        self._loaded = None
        self.load([])

    def load(self, keywords: Sequence[Keywords | None]) -> npt.NDArray[np.int64]:
        """Put the keywords of all clips that are under way on the device, and return each one's first context."""
        different = list({id(each): each for each in keywords if each}.values())
        self.has_keywords = bool(different)
        if self._loaded is None or not {id(each) for each in different} <= self._bases.keys():
            self._upload(different)
        contexts = np.zeros((len(keywords), CONTEXT_FIELDS), np.int64)
        contexts[:, _HISTORY] = self._words.start if self._words else 0
        if different:
            contexts[:, _PHRASE:] = [(each.start, self._bases[id(each)]) if each else (0, 0) for each in keywords]
        return contexts

    def extend(self, contexts: Tensor, tokens: Tensor, runs: Spelling[Tensor] | None = None) -> tuple[Tensor, Tensor]:
        """What each of [rows, candidates] tokens adds, and the contexts after. One with no letters changes nothing.

        A row without keywords may have a run of letters that follows its token, within the word.
        """
        fields = [field[:, None].expand_as(tokens) for field in contexts.T]
        histories, nodes, phrases, bases = contexts.T.contiguous()
        if self._words:
            scores, fields[_HISTORY], fields[_WORD] = self._words.extend(histories, nodes, tokens, runs)
        else:
            scores = torch.zeros(tokens.shape, device=tokens.device)
        if self.has_keywords:
            units = self.units.take(tokens)
            rewards, following = follow(self._phrases, self._size, phrases, units, bases)
            has_letters = units != 0
            scores.addcmul_(rewards, has_letters)
            fields[_PHRASE] = torch.where(has_letters, following, fields[_PHRASE])
        return scores, torch.stack(fields, 2)

    def finish(self, contexts: Tensor) -> Tensor:
        """What each row's text gains or loses by ending here."""
        histories, nodes, phrases, bases = contexts.T.contiguous()
        scores = self._phrases.fallback_weights[:, -1].index_select(0, phrases + bases)
        return scores + self._words.owed(histories, nodes) if self._words else scores

    def steer(self, logits: Tensor, contexts: Tensor, is_going: Tensor, blank: int) -> None:
        """For a greedy search: lift the token that scores best to the top, and move the contexts on by it.

        Whether there is a token at all is left to the model, so the scorers can neither add nor drop any.
        """
        values, tokens = logits.topk(min(self._tables.guidance.candidates, logits.shape[1]))
        scores, following = self.extend(contexts, tokens)
        is_blank = tokens == blank
        best = scores.add_(values).masked_fill_(is_blank != is_blank[:, :1], -torch.inf).argmax(1, keepdim=True)
        logits.scatter_(1, tokens.gather(1, best), torch.add(values[:, :1], best != 0, alpha=0.001))
        following = following.gather(1, best[:, :, None].expand(-1, 1, CONTEXT_FIELDS))[:, 0]
        contexts.copy_(torch.where(is_going[:, None], following, contexts))

    def _upload(self, different: list[Keywords]) -> None:
        """End to end, after a state with no arcs for the clips that have none."""
        empty = np.zeros((1, KEYWORD_DEPTH), np.int64)
        parts: list[Sequence[Any]] = [(empty[:0, 0], np.zeros(0, np.float32), empty[:0, 0], empty, np.float32(empty))]
        self._loaded, self._bases, base = different, {}, 1
        for each in different:
            keys, weights, targets, fallbacks, costs = each.automaton
            parts.append((keys[:-1] + base * self._size, weights[:-1], targets[:-1], fallbacks, costs))
            self._bases[id(each)], base = base, base + len(fallbacks)
        parts.append((np.array([LAST_KEY]), np.zeros(1, np.float32), empty[0, :1], empty[:0], np.float32(empty[:0])))
        self._phrases = Automaton(*(self._tables.backend.upload(np.concatenate(it)) for it in zip(*parts, strict=True)))
        if self._kept and all(len(new) <= len(kept) for new, kept in zip(self._phrases, self._kept, strict=True)):
            self._kept.keys.fill_(LAST_KEY)
            for new, kept in zip(self._phrases, self._kept, strict=True):
                kept[: len(new)] = new
            self._phrases = self._kept
