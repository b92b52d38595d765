"""wav2vec 2.0 (arXiv 2006.11477), fine-tuned with CTC."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from earful.audio.cut import PieceLengths
from earful.audio.samples import RATE
from earful.errors import SetupError
from earful.models.files import ModelFiles
from earful.models.listening import Heard, Listener, Span, together
from earful.models.recovery import glance, listen_closely
from earful.models.script_spelling import ScriptSpeller
from earful.models.speech import SpeechModel
from earful.models.spelling import SPACE, Speller, pieces_of
from earful.models.wav2vec2.config import Config
from earful.options import EngineOptions
from earful.search.guidance import WordCosts
from earful.spacing import has_unspaced

if TYPE_CHECKING:
    from earful.models.interface import Network
    from earful.models.loader import Loader


class Wav2Vec2(SpeechModel):
    """It knows the one language that it was tuned on, and does not say which, so it takes any `language`."""

    piece_lengths = PieceLengths(whole=40 * RATE, shortest=8 * RATE, longest=20 * RATE)
    keyword_reward = 1.3
    word_costs = WordCosts(weight=0.5, word_bonus=4, unknown_word=-5, unknown_letter=-1)

    def __init__(self, files: ModelFiles, config: dict[str, Any]) -> None:
        if not any(name.endswith("ForCTC") for name in config.get("architectures") or ["ForCTC"]):
            raise SetupError(f"it is a {config['architectures'][0]}, which has not been fine-tuned to give text")
        pieces, self._blank = _vocabulary(files, config)
        self._config = Config.read(files, config)
        if has_unspaced("".join(pieces)):
            self.speller = ScriptSpeller([piece.replace(SPACE, " ").encode() for piece in pieces], self._config.hop)
        else:
            self.speller = Speller(pieces, self._config.hop)
        self.weights, self.files = files.weights(), files.used

    def listen(self, span: Span, in_haste: bool) -> Listener[list[Heard]]:
        guide = self.keywords(span.options)
        # CTC does not skip speech, and second tries would flatter a checkpoint that is being evaluated.
        return together(
            [
                glance(piece, guide) if in_haste else listen_closely(piece, self.speller, guide, 0)
                for piece in span.pieces
            ]
        )

    def network(self, loader: Loader, options: EngineOptions) -> Network:
        from earful.models.wav2vec2.network import Wav2Vec2Network

        return Wav2Vec2Network(self._config, self._blank, loader, self.guidance(options))


def _vocabulary(files: ModelFiles, config: dict[str, Any]) -> tuple[list[str], int]:
    """Each token's text, and the blank's id."""
    vocabulary, settings = files.json("vocab.json"), files.optional_json("tokenizer_config.json")
    if not all(isinstance(number, int) for number in vocabulary.values()):
        raise SetupError("its vocab.json holds several vocabularies")

    def named(kind: str, default: str) -> str:
        token = settings.get(kind) or default
        return str(token["content"] if isinstance(token, dict) else token)

    vocabulary |= files.optional_json("added_tokens.json")
    pieces = pieces_of(vocabulary, config["vocab_size"])
    spelling = {named("word_delimiter_token", "|"): SPACE, " ": SPACE, named("unk_token", "[UNK]"): ""}
    if "Phoneme" in settings.get("tokenizer_class", ""):
        pieces = [piece and SPACE + piece for piece in pieces]
    pieces = [spelling.get(piece, piece.lower() if settings.get("do_lower_case") else piece) for piece in pieces]
    blank = vocabulary.get(named("pad_token", "<pad>"), config["pad_token_id"])
    return [piece * (number != blank) for number, piece in enumerate(pieces)], blank
