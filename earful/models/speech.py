"""What all speech models share: a source's tokens become its transcript."""

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.interface import Model
from earful.models.listening import Heard
from earful.models.spelling import Speller
from earful.options import CallOptions
from earful.results import Segment, Transcript, Word

_SENTENCE_ENDS = (".", "?", "!", "…")
_TITLES = frozenset({"Mr.", "Mrs.", "Ms.", "Dr.", "Prof.", "St.", "Sr.", "Sra.", "Mme.", "M."})
_LONG_PAUSE = 2.0
_BY_START = attrgetter("start")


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
        missed: list[tuple[float, float, int | None]] = []
        length = 0
        for start, samples, channel, tokens, stretches, *_ in pieces:
            label = channel if options.channels == "split" else None
            length = max(length, start + samples)
            words = self.speller.words(tokens, start / RATE, (start + samples) / RATE, label)
            by_channel.setdefault(channel, []).extend(words)
            missed += [((start + first) / RATE, (start + last) / RATE, label) for first, last in stretches]
        segments = [segment for words in by_channel.values() for segment in _sentences(words)]
        words = [word for words in by_channel.values() for word in words]
        if len(by_channel) > 1:
            segments.sort(key=_BY_START)
            words.sort(key=_BY_START)
        doubts, error = self.doubts(words, sum(end - start for start, end, _ in missed))
        return Transcript(
            source_id,
            length / RATE,
            options.language,
            " ".join([segment.text for segment in segments]),
            tuple(words) if options.word_times else (),
            tuple(segments) if options.word_times else (),
            (*warnings, *(_missed_warning(*stretch) for stretch in sorted(missed)), *doubts),
            error,
        )

    def doubts(self, words: Sequence[Word], missed_seconds: float) -> tuple[list[str], str | None]:
        """Warnings and an error for a transcript that cannot be trusted as a whole."""
        return [], None

    def failed(self, source_id: str, cause: object) -> Transcript:
        return Transcript(source_id, error=str(cause))


def _missed_warning(start: float, end: float, channel: int | None) -> str:
    return f"speech from {start:.2f} to {end:.2f} s{'' if channel is None else f' on channel {channel}'} got no words"


def _sentences(words: Sequence[Word]) -> Iterator[Segment]:
    """One channel's sentences. A long pause ends one too."""
    texts = [word[0] for word in words]
    first = 0
    for after, text in enumerate(texts, 1):
        if (
            after == len(texts)
            or (text.endswith(_SENTENCE_ENDS) and text not in _TITLES and not texts[after][0].islower())
            or words[after][1] - words[after - 1][2] > _LONG_PAUSE
        ):
            yield Segment(words[first].start, words[after - 1].end, " ".join(texts[first:after]), words[first].channel)
            first = after
