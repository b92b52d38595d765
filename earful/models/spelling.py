"""From tokens to words with times."""

import re
from collections.abc import Mapping

import numpy as np

from earful.audio.samples import RATE
from earful.kernels.tokens import Tokens
from earful.results import Word

SPACE = "▁"
_CONTROL = re.compile(r"<.+>")

Spelt = tuple[str, float, float, float]
"""A text, its first frame, the frame after its last, and its confidence."""


def pieces_of(vocabulary: Mapping[str, int], tokens: int) -> list[str]:
    """Each token's text, by id. Control tokens are spelt as nothing."""
    pieces = [""] * tokens
    for piece, number in vocabulary.items():
        if number < tokens and not _CONTROL.fullmatch(piece):
            pieces[number] = piece
    return pieces


class Speller:
    def __init__(self, pieces: list[str], frame_samples: int) -> None:
        """A piece that starts a word starts with `SPACE`. Tokens count their times in frames of so many samples."""
        self.frame_samples, self._frame_ms = frame_samples, frame_samples * 1000 / RATE
        starts_word = [piece.startswith(SPACE) for piece in pieces]
        is_heard = [any(map(str.isalnum, piece)) for piece in pieces]
        self.starts_word, self.is_heard = np.array(starts_word), np.array(is_heard)
        """By token id. Punctuation is not heard."""
        texts = (piece.lstrip(SPACE) for piece in pieces)
        self._spelling = dict(
            zip(map(float, range(len(pieces))), zip(starts_word, texts, is_heard, strict=True), strict=True)
        )

    def token_bytes(self) -> list[bytes]:
        """Each token's text, with its space."""
        return [(" " * starts + text).encode() for starts, text, _ in self._spelling.values()]

    def words(self, tokens: Tokens, start: float, end: float, channel: int | None) -> list[Word]:
        """Words never overlap, and lie between `start` and `end`.

        A large GPU emits 200,000 tokens a second, so this avoids calls where it can.
        """
        origin, limit, frame_ms, words = start * 1000 // 1, end * 1000 // 1, self._frame_ms, []
        for text, first, last, confidence in self._grouped(tokens):
            first, last = (origin + first * frame_ms) // 1, (origin + last * frame_ms) // 1
            first, last = first if first < limit else limit, last if last < limit else limit
            words.append(
                tuple.__new__(Word, (text, first / 1000, last / 1000, (confidence * 1000 + 0.5) // 1 / 1000, channel))
            )
        return words

    def _grouped(self, tokens: Tokens) -> list[Spelt]:
        found: list[Spelt] = []
        text, first, last, confidence, spelling = "", 0.0, 0.0, 1.0, self._spelling
        for number, frame, frames, probability in tokens.tolist():
            starts_word, piece, heard = spelling[number]
            if starts_word and text:
                frame = frame if frame > first else first  # Words from two windows may disagree a little.
                found.append((text, first, last if last < frame else frame, confidence))
                text = ""
            if not text:
                first, last, confidence = frame, frame + (frames or 1), probability
            elif heard:
                last = frame + (frames or 1) if frame >= first else last
                if probability < confidence:
                    confidence = probability
            text += piece
        if text:
            found.append((text, first, last, confidence))
        return found
