"""Words from tokens that are bytes, or that are in a script without spaces."""

import codecs
import unicodedata
from collections.abc import Iterator

from earful.kernels.tokens import Tokens
from earful.models.spelling import SPACE, Speller, Spelt
from earful.spacing import gap_between, has_unspaced

_OPENING = ("Ps", "Pi")
_SET_OFF_IN_FRENCH = "?!:;»"


class ScriptSpeller(Speller):
    """With no spaces, each token that ends on a whole character is a word, with its marks and punctuation."""

    def __init__(self, pieces: list[bytes], frame_samples: int) -> None:
        texts = [piece.decode(errors="ignore") for piece in pieces]
        super().__init__(
            [SPACE + text if text[:1] == " " or has_unspaced(text[:1]) else text for text in texts], frame_samples
        )
        self._bytes = pieces

    def token_bytes(self) -> list[bytes]:
        return self._bytes

    def _grouped(self, tokens: Tokens) -> list[Spelt]:
        words: list[Spelt] = []
        is_after_space = False
        for text, first, last, probability in self._characters(tokens):
            is_after_space |= text[0].isspace()
            if not (piece := " ".join(text.split())):
                continue
            word, start, end, confidence = words[-1] if words else ("", 0.0, 0.0, 1.0)
            if not word or _starts_word(word, piece, is_after_space):
                first = max(first, start)
                if word:
                    words[-1] = (word, start, min(end, first), confidence)
                own_space = " " * (is_after_space and bool(word) and not gap_between(word, piece))
                words.append((own_space + piece, first, max(first, last), probability))
            elif any(map(str.isalnum, piece)):
                words[-1] = (word + piece, start, max(end, last), min(confidence, probability))
            else:
                words[-1] = (word + " " * is_after_space + piece, start, end, confidence)
            is_after_space = text[-1].isspace()
        return words

    def _characters(self, tokens: Tokens) -> Iterator[Spelt]:
        """Tokens, with those that share a character merged."""
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        text, first, confidence = "", None, 1.0
        for number, frame, frames, probability in tokens.tolist():
            text += decoder.decode(self._bytes[int(number)])
            first, confidence = frame if first is None else first, min(confidence, probability)
            if text and not decoder.getstate()[0]:
                yield text, first, frame + (frames or 1), confidence
                text, first, confidence = "", None, 1.0
        if text := text + decoder.decode(b"", final=True):
            yield text, first or 0.0, frame + (frames or 1), confidence


def _starts_word(word: str, piece: str, is_after_space: bool) -> bool:
    if is_after_space:
        return piece not in _SET_OFF_IN_FRENCH
    if gap_between(word, piece) or unicodedata.category(word[-1]) in _OPENING:
        return False
    kind = unicodedata.category(piece[0])
    return kind in _OPENING or (kind[0] in "LN" and kind != "Lm")
