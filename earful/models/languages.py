"""The languages that a model knows, and the tokens that each may be written with."""

import unicodedata
from collections.abc import Mapping

import numpy as np
import numpy.typing as npt

from earful.errors import SetupError

SCRIPTS = (None, "LATIN", "CYRILLIC", "GREEK")
"""A search is told its script as a position here; the first allows every token."""


class Languages:
    advice = "openai/whisper-large-v3 knows 99 languages"

    def __init__(self, scripts: Mapping[str, str], pieces: list[str]) -> None:
        """`scripts` gives each language's script, and `pieces` each token's text."""
        letters = [{_script_of(letter) for letter in piece if letter.isalpha()} for piece in pieces]
        self.allowed: npt.NDArray[np.bool_] = np.array(
            [[script is None or found <= {script} for found in letters] for script in SCRIPTS]
        )
        self._scripts = {code: SCRIPTS.index(script) for code, script in sorted(scripts.items())}

    def script(self, language: str | None) -> int:
        if language is not None and language not in self._scripts:
            raise SetupError(
                f"language={language}: this model knows only {', '.join(self._scripts)}; {self.advice}.", "language"
            )
        return self._scripts[language] if language else 0


def _script_of(letter: str) -> str:
    return unicodedata.name(letter, "").partition(" ")[0]
