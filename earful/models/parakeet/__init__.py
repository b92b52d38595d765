"""Parakeet TDT: a FastConformer encoder and a token-and-duration transducer."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from earful.audio.cut import PieceLengths
from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.files import ModelFiles
from earful.models.languages import Languages
from earful.models.listening import Heard, Listener, Span, together
from earful.models.parakeet.config import Config
from earful.models.recovery import glance, listen_closely
from earful.models.speech import SpeechModel
from earful.models.spelling import Speller, pieces_of
from earful.options import CallOptions, EngineOptions
from earful.results import Word
from earful.search.guidance import WordCosts

if TYPE_CHECKING:
    from earful.models.interface import Network
    from earful.models.loader import Loader


_V3_LANGUAGES = dict.fromkeys("cs da de en es et fi fr hr hu it lt lv mt nl pl pt ro sk sl sv".split(), "LATIN")
_V3_LANGUAGES |= {"bg": "CYRILLIC", "ru": "CYRILLIC", "uk": "CYRILLIC", "el": "GREEK"}

_ATTEMPTS = 12
_LEAST_MISSED_FOR_ERROR = 1.0
_NONSENSE, _UNSURE = 0.45, 0.6
"""Mean confidences. Clear speech in a language that the model knows has 0.7 or more."""


class Parakeet(SpeechModel):
    # Longer pieces are a little more accurate on one speaker, and less so where speakers change.
    piece_lengths = PieceLengths(whole=40 * RATE, shortest=8 * RATE, longest=20 * RATE)
    trial_guide = (0, None)
    keyword_reward = 1.5
    word_costs = WordCosts(weight=0.3, word_bonus=6, unknown_word=-2, unknown_letter=-0.5)

    def __init__(self, files: ModelFiles, config: dict[str, Any]) -> None:
        self._config = Config.read(files, config)
        pieces = pieces_of(_vocabulary(files.json("tokenizer.json")), config["vocab_size"])
        self.speller = Speller(pieces, self._config.hop * self._config.stride)
        # A config names no languages. Only version 3 and its fine-tunes have Cyrillic; the others are English.
        self._languages = Languages(_V3_LANGUAGES if "ж" in pieces else {"en": "LATIN"}, pieces)
        self.weights, self.files = files.weights(), files.used

    def check(self, options: CallOptions) -> None:
        super().check(options)
        self._languages.script(options.language)

    def listen(self, span: Span, in_haste: bool) -> Listener[list[Heard]]:
        guide = self._languages.script(span.options.language), self.keywords(span.options)
        if in_haste:
            return together([glance(piece, guide) for piece in span.pieces])
        return together([listen_closely(piece, self.speller, guide, _ATTEMPTS) for piece in span.pieces])

    def doubts(self, words: Sequence[Word], missed_seconds: float) -> tuple[list[str], str | None]:
        """In a language that it lacks, it gives no words, or unsure nonsense."""
        cause = f"It may be unclear, or in a language that this model lacks; {Languages.advice}"
        if missed_seconds > _LEAST_MISSED_FOR_ERROR and missed_seconds > sum(word.end - word.start for word in words):
            return [], f"most of the speech got no words. {cause}"
        confidence = sum([word[3] for word in words]) / max(len(words), 1)
        if len(words) >= 5 and confidence < _NONSENSE:
            return [], f"the model could not make out the speech. {cause}"
        if len(words) >= 3 and confidence < _UNSURE:
            return [f"the model is unsure of most of the speech. {cause}"], None
        return [], None

    def network(self, loader: Loader, options: EngineOptions) -> Network:
        from earful.models.parakeet.network import ParakeetNetwork

        return ParakeetNetwork(self._config, loader, self.piece_lengths.whole, self._languages, self.guidance(options))


def _vocabulary(tokenizer: dict[str, Any]) -> dict[str, int]:
    if tokenizer["model"]["type"] != "BPE":
        raise SetupError(f"its tokenizer is of type {tokenizer['model']['type']}, and only BPE is supported")
    return dict(tokenizer["model"]["vocab"]) | {added["content"]: added["id"] for added in tokenizer["added_tokens"]}
