"""What all speech models share: a source's tokens become its transcript."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import NamedTuple

from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.interface import Model
from earful.models.listening import Heard
from earful.models.spelling import Speller
from earful.options import CallOptions
from earful.results import Segment, Transcript, Word
from earful.spacing import SENTENCE_ENDS, joined

_TITLES = frozenset({"Mr.", "Mrs.", "Ms.", "Dr.", "Prof.", "St.", "Sr.", "Sra.", "Mme.", "M."})
_LONG_PAUSE = 2.0
_LONG_SENTENCE, _SHORT_PAUSE = 20.0, 0.4
"""For models that write no punctuation: after so many seconds, such a pause ends a segment."""
_BY_START = attrgetter("start")


_MISSED, _LOOPED = "got no words", "made the model repeat itself, and may lack words"


class _Trouble(NamedTuple):
    start: float
    end: float
    what: str
    channel: int | None

    def __str__(self) -> str:
        channel = "" if self.channel is None else f" on channel {self.channel}"
        return f"speech from {self.start:.2f} to {self.end:.2f} s{channel} {self.what}"


class SpeechModel(Model[Transcript]):
    speller: Speller
    takes_prompt = translates = False

    def check(self, options: CallOptions) -> None:
        if options.prompt and not self.takes_prompt:
            raise SetupError("prompt: this model takes none; Whisper does.", "prompt")
        if options.translate and not self.translates:
            raise SetupError("This model cannot translate; openai/whisper-large-v3 and whisper-small can.", "model")

    def assemble(
        self, source_id: str, pieces: Iterable[Heard], warnings: Iterable[str], options: CallOptions
    ) -> Transcript:
        by_channel: dict[int, list[Word]] = {}
        troubles: list[_Trouble] = []
        languages: Counter[str] = Counter()
        length = 0
        for start, samples, channel, tokens, missed, looped, language in pieces:
            label = channel if options.channels == "split" else None
            length = max(length, start + samples)
            words = self.speller.words(tokens, start / RATE, (start + samples) / RATE, label)
            by_channel.setdefault(channel, []).extend(words)
            for what, stretches in ((_MISSED, missed), (_LOOPED, looped)):
                troubles += [_Trouble((start + a) / RATE, (start + b) / RATE, what, label) for a, b in stretches]
            if language:
                languages[language] += len(tokens)
        segments = [segment for words in by_channel.values() for segment in _sentences(words)]
        words = [word for words in by_channel.values() for word in words]
        if len(by_channel) > 1:
            segments.sort(key=_BY_START)
            words.sort(key=_BY_START)
        doubts, error = self.doubts(words, sum(each.end - each.start for each in troubles if each.what == _MISSED))
        return Transcript(
            source_id,
            length / RATE,
            max(languages, key=languages.__getitem__, default=options.language),
            joined([segment.text for segment in segments]).lstrip(),
            tuple(words) if options.word_times else (),
            tuple(map(_trimmed, segments)) if options.word_times else (),
            (*warnings, *map(str, sorted(troubles)), *doubts),
            error,
        )

    def doubts(self, words: Sequence[Word], missed_seconds: float) -> tuple[list[str], str | None]:
        """Warnings and an error for a transcript that cannot be trusted as a whole."""
        return [], None

    def failed(self, source_id: str, cause: object) -> Transcript:
        return Transcript(source_id, error=str(cause))


def _trimmed(segment: Segment) -> Segment:
    return segment._replace(text=segment.text[1:]) if segment.text[0] == " " else segment


def _sentences(words: Sequence[Word]) -> Iterator[Segment]:
    """One channel's sentences. A long pause ends one too."""
    texts = [word[0] for word in words]
    first = 0
    for after, text in enumerate(texts, 1):
        if (
            after == len(texts)
            or (text.endswith(SENTENCE_ENDS) and text not in _TITLES and not texts[after][0].islower())
            or (pause := words[after][1] - words[after - 1][2]) > _LONG_PAUSE
            or (pause > _SHORT_PAUSE and words[after][1] - words[first][1] > _LONG_SENTENCE)
        ):
            yield Segment(words[first].start, words[after - 1].end, joined(texts[first:after]), words[first].channel)
            first = after
