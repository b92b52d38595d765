"""What an attention decoder's search is told of a clip, and what it gives back."""

from collections.abc import Sequence
from typing import NamedTuple

from earful.kernels.tokens import Tokens
from earful.search.found import Hypothesis
from earful.search.keywords import Keywords


class Prompting(NamedTuple):
    prefix: tuple[int, ...]
    """The tokens that the text follows."""
    language_place: int | None = None
    """Where in them to put the language that is detected."""
    wants_times: bool = False
    wants_text: bool = True
    keywords: Keywords | None = None


class Decoded(NamedTuple):
    tokens: Tokens
    """Their times are zeros unless wanted."""
    prefix: tuple[int, ...]
    """With the language that was detected."""
    is_whole: bool
    """If not, the text went round in a loop and is cut after its first turn, or it ran out of room."""
    ranked: Sequence[Hypothesis] = ()
