"""Whisper (arXiv 2212.04356): a Transformer that writes the text of a 30 s window."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

from earful.audio.cut import Piece, PieceLengths
from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.files import ModelFiles
from earful.models.listening import Heard, Listener, Run, Span, together
from earful.models.script_spelling import ScriptSpeller
from earful.models.speech import SpeechModel
from earful.models.whisper.config import ROW_SAMPLES, Config
from earful.models.whisper.hearing import Hearing, hear
from earful.models.whisper.language_names import code_of
from earful.models.whisper.vocabulary import Vocabulary
from earful.options import CallOptions, EngineOptions
from earful.search.found import Found
from earful.search.prompting import Prompting

if TYPE_CHECKING:
    from earful.models.interface import Network
    from earful.models.loader import Loader

_DECIDING_SECONDS = 3
"""The speech that a piece needs to settle its recording's language."""
_MOST_RECALLED = 4
_TRIAL_PROMPT = "Earful turns speech into text. Would you like to judge the results for yourself?"


class Whisper(SpeechModel):
    piece_lengths = PieceLengths(whole=30 * RATE, shortest=23 * RATE, longest=30 * RATE)
    takes_prompt, widest_beam, keyword_reward = True, 16, 0.7

    def __init__(self, files: ModelFiles, config: dict[str, Any]) -> None:
        self._vocabulary, generation = Vocabulary(files, config), files.optional_json("generation_config.json")
        self._config = Config.read(config, generation)
        self._own_language = self._trained_language(generation)
        # Turbo and the distilled models, whose decoders are cut down, were trained on no translations.
        is_whole = self._config.decoder_blocks >= self._config.encoder_blocks
        self.translates = self._vocabulary.is_multilingual and is_whole
        self._verdicts = lru_cache(10_000)(lambda _key: list[str | None]())
        """By piece, the language that it settled or None, once it is heard. It saves hearing a recalled one again."""
        self.weights, self.files = files.weights(), files.used

    @cached_property
    def speller(self) -> ScriptSpeller:  # type: ignore[override]
        return ScriptSpeller(self._vocabulary.pieces(), ROW_SAMPLES)

    @property
    def trial_guide(self) -> Any:
        return self._vocabulary.prompting(None, False, _TRIAL_PROMPT, wants_times=True)

    def check(self, options: CallOptions) -> None:
        super().check(options)
        if options.language and code_of(options.language) not in self._vocabulary.languages:
            known = ", ".join(sorted(self._vocabulary.languages))
            raise SetupError(f"language={options.language}: this model knows only {known}.", "language")

    def recalls(self, piece: Piece, recalled: Sequence[Piece], options: CallOptions) -> bool:
        """Those that may settle the language: the first, and a few ever later ones in case it has no speech."""
        if self._language(options) or len(recalled) == _MOST_RECALLED or len(piece.samples) < _DECIDING_SECONDS * RATE:
            return False
        return not recalled or piece.start >= 2 * recalled[-1].start + len(recalled[-1].samples)

    def listen(self, span: Span, in_haste: bool) -> Listener[list[Heard]]:
        if in_haste:
            return together([self._glance(piece, span) for piece in span.pieces])
        if language := self._language(span.options):
            return together([self._listen(piece, language, span.options) for piece in span.pieces])
        return self._listen_for_language(span)

    def network(self, loader: Loader, options: EngineOptions) -> Network:
        from earful.models.whisper.network import WhisperNetwork

        return WhisperNetwork(self._config, self._vocabulary, loader, self.guidance(options))

    def _listen_for_language(self, span: Span) -> Listener[list[Heard]]:
        """The first recalled piece with enough speech settles it for all later ones, wherever the spans are cut."""
        pieces, options, candidates = span.pieces, span.options, list(span.recalled)
        for piece in span.recalled:
            if not (verdict := self._verdict(piece)):
                prompting = self._vocabulary.prompting(None, False, None, wants_times=False)
                verdict.append(self._settled((yield from hear(piece.samples, prompting._replace(wants_text=False)))))
            if verdict[0]:
                return (yield from together([self._listen(each, verdict[0], options) for each in pieces]))
        heard: dict[int, Heard] = {}
        language, settled_at = None, len(pieces)
        for number, piece in enumerate(pieces):
            if not language and self.recalls(piece, candidates, options):
                candidates.append(piece)
                hearing = yield from self._hear(piece, None, options)
                heard[number], language, settled_at = self._heard(piece, hearing), self._settled(hearing), number
                self._verdict(piece)[:] = [language]
        rest = [number for number in range(len(pieces)) if number not in heard]
        listeners = [
            self._listen(pieces[number], language if number > settled_at else None, options) for number in rest
        ]
        heard.update(zip(rest, (yield from together(listeners)), strict=True))
        return [heard[number] for number in range(len(pieces))]

    def _listen(self, piece: Piece, language: str | None, options: CallOptions) -> Listener[Heard]:
        return self._heard(piece, (yield from self._hear(piece, language, options)))

    def _hear(self, piece: Piece, language: str | None, options: CallOptions) -> Listener[Hearing]:
        wants_times = options.word_times or options.channels == "split"  # which orders its sentences by them
        return hear(piece.samples, self._prompting(language, options, wants_times))

    def _prompting(self, language: str | None, options: CallOptions, wants_times: bool) -> Prompting:
        prompting = self._vocabulary.prompting(language, options.translate, options.prompt, wants_times)
        return prompting._replace(keywords=self.keywords(options))

    def _glance(self, piece: Piece, span: Span) -> Listener[Heard]:
        options, settled = span.options, (language for each in span.recalled for language in self._verdict(each))
        language = self._language(options) or next(filter(None, settled), None)
        decoded = yield Run(piece.samples, self._prompting(language, options, wants_times=False))
        return self._heard(piece, Hearing(Found(decoded.tokens), decoded.prefix))

    def _heard(self, piece: Piece, hearing: Hearing) -> Heard:
        language = self._vocabulary.language_in(hearing.prefix) if hearing.prefix else None
        place = piece.start, len(piece.samples), piece.channel
        return Heard(*place, hearing.found.tokens, hearing.missed, hearing.looped, language, hearing.found.ranked)

    def _settled(self, hearing: Hearing) -> str | None:
        return self._vocabulary.language_in(hearing.prefix) if hearing.speech_seconds >= _DECIDING_SECONDS else None

    def _verdict(self, piece: Piece) -> list[str | None]:
        return self._verdicts(hashlib.blake2b(piece.samples[::16].tobytes()).digest())

    def _language(self, options: CallOptions) -> str | None:
        return code_of(options.language) if options.language else self._own_language

    def _trained_language(self, generation: dict[str, Any]) -> str | None:
        """A model that was fine-tuned on one language says so, and may no longer detect any."""
        languages = self._vocabulary.languages
        if not self._vocabulary.is_multilingual:
            return "en"
        if named := generation.get("language"):
            if not isinstance(named, str) or code_of(named) not in languages:
                raise SetupError(f"its generation_config.json has the unknown language {named}")
            return code_of(named)
        forced = {token for _, token in generation.get("forced_decoder_ids") or ()}
        return next((code for code, token in languages.items() if token in forced), None)
