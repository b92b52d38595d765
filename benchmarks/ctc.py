"""wav2vec2's beam search with a language model, against pyctcdecode's, and the model's scores against KenLM's.

It needs pip install kenlm pygtrie, and pyctcdecode with --no-deps. Both searches get the same logits of the
held-out speakers, and a process on each core. Earful takes them in the batches that its engine would.
"""

from collections.abc import Callable
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median

import kenlm
import numpy as np
import torch
from pyctcdecode import build_ctcdecoder

from benchmarks.corpus import Corpus, half_of, new_parser, print_table, read_corpus, timed, with_noise
from benchmarks.remembering import remembering
from earful import Engine
from earful.audio.samples import RATE
from earful.kernels.backend import Backend
from earful.kernels.packing import Geometry, Packing, build_index
from earful.kernels.plan import CPU_BATCH_SECONDS, cpu_plan
from earful.machine import usable_cores
from earful.models.catalog import open_model
from earful.models.wav2vec2.network import Wav2Vec2Network
from earful.options import EngineOptions
from earful.search.automaton import Automaton
from earful.search.ctc import CtcSearch
from earful.search.ngram.arpa import read_arpa
from earful.search.ngram.lexicon import words_of
from earful.search.ngram.store import load_language_model
from earful.search.scorers import Tables, follow

MODEL = "facebook/wav2vec2-base-960h"
_GEOMETRY = Geometry(320, 1)
_BATCH_ROWS = _GEOMETRY.rows(CPU_BATCH_SECONDS * RATE)

Decode = Callable[[list[np.ndarray]], list[str]]
_rivals: list[Decode] = []
"""For the forked processes."""


def earful(lm: Path | None, beam: int) -> Decode:
    model, plan = open_model(MODEL), cpu_plan(_BATCH_ROWS, _BATCH_ROWS, _GEOMETRY)
    tables = Tables(model.guidance(EngineOptions(beam=beam, lm=lm)), Backend(torch.device("cpu"), "fp32"))
    spelling = np.array([token.decode() for token in model.speller.token_bytes()], object)
    search = CtcSearch(tables, len(spelling), 0, plan)

    @torch.inference_mode()
    def decode(clips: list[np.ndarray]) -> list[str]:
        found, left = {}, clips
        while left:
            count = np.searchsorted(np.cumsum(list(map(len, left))), _BATCH_ROWS, "right")
            batch, left = left[:count], left[count:]
            lengths, rows = [len(logits) * _GEOMETRY.hop for logits in batch], sum(map(len, batch))
            search.encoded[:rows] = torch.from_numpy(np.concatenate(batch))
            index = torch.from_numpy(build_index(lengths, _GEOMETRY, plan.max_rows))
            search.begin(Packing(index, plan.max_rows, _GEOMETRY), lengths, [None] * count)
            search.advance(may_wait=bool(left))
            found |= search.look() if (ended := search.look()) is None else ended
        return ["".join(spelling[found[slot].tokens[:, 0].astype(int)]) for slot in sorted(found)]

    return decode


def pyctcdecode(lm: Path, beam: int) -> Decode:
    tokens = enumerate(open_model(MODEL).speller.token_bytes())
    decoder = build_ctcdecoder([token.decode().lower() or f"<{n}>" * bool(n) for n, token in tokens], str(lm))
    return lambda clips: [decoder.decode(logits, beam) for logits in clips]


def _decode(rival: int, clips: list[np.ndarray]) -> list[str]:
    torch.set_num_threads(1)
    return _rivals[rival](clips)


def race(corpus: Corpus, logits: list[np.ndarray], lm: Path, beams: list[int]) -> None:
    rows = [["Greedy", "", f"{corpus.wer(earful(None, 1)(logits)):.2f}", "", ""]]
    share = -(-len(logits) // usable_cores())
    shares = [logits[first : first + share] for first in range(0, len(logits), share)]
    for beam in beams:
        _rivals[:] = pyctcdecode(lm, beam), earful(lm, beam)
        with get_context("fork").Pool(len(shares)) as pool:
            rounds = [[timed(pool.map, partial(_decode, n), shares) for n in range(2)] for _ in range(3)]
        for n, name in enumerate(["pyctcdecode", "Earful"]):
            took, ratio = median(it[n][0] for it in rounds), median(it[0][0] / it[n][0] for it in rounds)
            wer = corpus.wer([text for texts in rounds[0][n][1] for text in texts])
            rows.append([name, str(beam), f"{wer:.2f}", f"{took:.2f}", f"{ratio:.1f}"])
    print(f"{len(corpus.clips)} clips, {corpus.seconds:.0f} s")
    print_table(["Search", "Beam", "WER %", "Seconds", "Against the peer"], rows)


def logits_of(clips: list[np.ndarray]) -> list[np.ndarray | None]:
    """None for a clip that the engine does not take whole."""
    with remembering(Wav2Vec2Network) as rows_of, Engine(MODEL, device="cpu") as engine:
        engine.transcribe(clips)
    return [None if (rows := rows_of(clip)) is None else rows[:-1].numpy() for clip in clips]


def compare_scores(references: list[str], lm: Path) -> None:
    grammar = load_language_model(str(lm), open_model(MODEL).letters).grammar
    numbers = {word.decode(): number for number, word in enumerate(read_arpa(lm).words)}
    automaton, peer, differences = Automaton(*map(torch.from_numpy, grammar.automaton)), kenlm.Model(str(lm)), []
    for words in map(words_of, references):
        state = torch.tensor([grammar.start])
        for word, (expected, *_) in zip([*words, "</s>"], peer.full_scores(" ".join(words)), strict=True):
            label = torch.tensor([[numbers.get(word, grammar.unknown)]])
            weight, (state,) = follow(automaton, grammar.words, state, label)
            differences.append(abs(float(weight) / np.log(10) - expected))
    print(f"{len(differences):,} words: KenLM's log10 probabilities differ by at most {max(differences):.1e}")


def main() -> None:
    parser = new_parser(__doc__)
    parser.add_argument("lm", type=Path, help="an ARPA file, as from `earful lm`")
    parser.add_argument("--beams", type=int, nargs="+", default=[16, 100])
    parser.add_argument("--seconds", type=float, help="take only so much of the audio")
    parser.add_argument("--noise-db", type=float, help="add white noise, so far below the speech")
    arguments = parser.parse_args()
    corpus = half_of(read_corpus(arguments.manifest), tuning=False)
    corpus = corpus.lasting(arguments.seconds) if arguments.seconds else corpus
    compare_scores(corpus.references, arguments.lm)
    logits = logits_of([with_noise(clip, arguments.noise_db) for clip in corpus.clips])
    whole = [number for number, each in enumerate(logits) if each is not None]
    race(corpus.only(whole), [logits[number] for number in whole], arguments.lm, arguments.beams)


if __name__ == "__main__":
    main()
