"""Beam search against trying everything, and keywords and language models on real speech."""

import itertools
import json
import math
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock

import hypothesis
import numpy as np
import pytest
import torch
from hypothesis import strategies as st

from app.vosk.messages import Config, final_message
from earful import Engine, SetupError
from earful.kernels.backend import Backend
from earful.kernels.packing import Geometry
from earful.kernels.plan import Plan, cpu_plan
from earful.kernels.transducer import Vocabulary
from earful.options import CallOptions
from earful.search import attention
from earful.search.beam_tdt import MOST_STEPS_PER_ROW, BeamTdt
from earful.search.ctc import CtcSearch
from earful.search.guidance import Guidance, WordCosts
from earful.search.keywords import compile_keywords
from earful.search.letters import Letters
from earful.search.ngram.store import load_language_model
from earful.search.prompting import Prompting
from earful.search.scorers import Scorers, Tables
from earful.search.transducer import Prediction, Transducer
from earful.search.word_hashes import joined, spelling_of
from tests.support.batches import packing_of
from tests.support.language_models import ARPA, backed_off, entries_of
from tests.support.speech import SPEECH, WAV2VEC2, WHISPER, plain

BACKEND, GEOMETRY = Backend(torch.device("cpu"), "fp32"), Geometry(320, 1)
PLAN = cpu_plan(48, 48, GEOMETRY)


@pytest.fixture(params=range(3))
def seeded(request):
    torch.manual_seed(request.param)


def unpruned(tokens, beam, *more):
    return Tables(Guidance(Letters(tokens), beam, *more)._replace(margin=math.inf), BACKEND)


def searched(search, rows, guides):
    """Each clip's texts, as tokens, with their scores."""
    search.begin(packing_of([320 * it for it in rows], geometry=GEOMETRY), [320 * it for it in rows], guides)
    found = {}
    while len(found) < len(rows):
        search.advance(may_wait=False)
        found |= search.look() or {}
    return [{tuple(tokens[:, 0].astype(int)): score for score, tokens in found[n].ranked} for n in range(len(rows))]


def assert_same_ranking(found, expected):
    assert found == pytest.approx(expected, abs=1e-3)
    assert next(iter(found)) == max(expected, key=expected.get)


def test_ctc_with_a_language_model_and_keywords_equals_trying_every_path(seeded, tmp_path):
    tokens, costs, rows = [b"", b" ", b"a", b"b", b"c"], WordCosts(0.7, 2.0, -1.5, 0.0), [4, 3]
    (tmp_path / "lm").write_text(ARPA)
    tables = unpruned(tokens, 600, load_language_model(str(tmp_path / "lm"), Letters(tokens)), costs)
    search, keywords = CtcSearch(tables, 5, 0, PLAN), compile_keywords(("CAB",), tables.guidance.letters, 0.9)
    logits = search.encoded.normal_().log_softmax(1)[:7].split(rows)
    for found, values, has_keywords in zip(
        searched(search, rows, [keywords, None]), logits, (True, False), strict=True
    ):
        sums = defaultdict(float)
        for path in itertools.product(range(5), repeat=len(values)):
            text = tuple(token for token, _ in itertools.groupby(path) if token)
            sums[text] += math.exp(sum(line[token] for line, token in zip(values.tolist(), path, strict=True)))
        expected = {}
        for text, probability in sums.items():
            words = b"".join(tokens[token] for token in text).decode().split()
            unknown = sum(word not in ("ab", "c", "ba") for word in words)
            judged = math.log(10) * sum(backed_off(entries_of(ARPA), words)) + 2.0 * len(words) - 1.5 * unknown
            reward = 2 * 0.9 * has_keywords * sum(word.startswith("cab") for word in words)
            expected[text] = math.log(probability) + 0.7 * judged + reward
        assert_same_ranking(found, expected)


@pytest.mark.parametrize("has_model", [False, True])
def test_settling_frames_and_cutting_clips_keep_the_best_texts(seeded, tmp_path, monkeypatch, has_model):
    """On peaked logits, as a real model's are, against the search that does neither, and alone as in a batch."""
    letters, costs = Letters([b"", b" ", b"a", b"b", b"c"]), WordCosts(0.3, 2.0, -1.5, 0.0)
    (tmp_path / "lm").write_text(ARPA)
    model = load_language_model(str(tmp_path / "lm"), letters) if has_model else None
    text = "".join(["ab ", "c ", "ba ", "cc ", "abca "][n] for n in torch.randint(5, (40,)))
    labels = [token for letter in text for token in ["_ abc".index(letter)] * int(torch.randint(1, 3, ())) + [0]]
    logits = torch.randn(160, 5) + 30 * torch.eye(5)[labels[:160]]
    logits[2::61] /= 15
    results, parts = [], []
    for margin, rows in [(math.inf, [160]), (24.0, [160]), (24.0, [21, 160])]:
        tables = Tables(Guidance(letters, 200, model, costs, margin), BACKEND)
        search = CtcSearch(tables, 5, 0, cpu_plan(200, 200, GEOMETRY))
        monkeypatch.setattr(search._beam, "_joined", Mock(wraps=search._beam._joined))
        search.encoded.normal_()[sum(rows) - 160 : sum(rows)] = logits
        results.append(searched(search, rows, [None] * len(rows))[-1])
        parts.append(len(search._beam._joined.call_args.args[2]))
    assert parts[2] == parts[1] > parts[0] == 1
    best = list(results[0])[:5]
    # What all texts have in common is not searched, and adds nothing to their scores.
    behind = [[each[text] - each[best[0]] for text in best] for each in results]
    assert (
        behind[1] == pytest.approx(behind[0], abs=0.01)
        and list(results[2].items())[:20] == list(results[1].items())[:20]
    )


def test_a_clip_with_nothing_in_doubt_has_its_one_text():
    search = CtcSearch(Tables(Guidance(Letters([b"", b" ", b"a"]), 4), BACKEND), 3, 0, PLAN)
    search.encoded[:7] = 30 * torch.eye(3)[[2, 2, 0, 2, 1, 0, 0]]
    assert searched(search, [5, 2], [None, None]) == [{(2, 2, 1): 0}, {(): 0}]


@hypothesis.given(st.lists(st.text(max_size=4), min_size=1, max_size=12), st.sets(st.integers(1, 11)))
def test_joined_spellings_are_those_of_the_joined_texts(texts, cuts):
    firsts = [0, *sorted(cut for cut in cuts if cut < len(texts))]
    whole = ["".join(texts[first:after]) for first, after in itertools.pairwise([*firsts, len(texts)])]
    assert np.array_equal(joined(spelling_of(texts), np.array(firsts)), spelling_of(whole))


def test_a_transducer_equals_trying_every_path(seeded):
    def linear(outputs, inputs, activation="none"):
        return BACKEND.linear(torch.randn(outputs, inputs) / 2, torch.randn(outputs), activation, False, torch.float32)

    vocabulary = Vocabulary(torch.randn(3, 4), torch.tensor([0, 1, 2], dtype=torch.int32), torch.ones(1, 3), 2, 10)
    transducer = Transducer(vocabulary, [linear(16, 8)], linear(4, 4, "relu"), linear(6, 4))
    search = BeamTdt(transducer, unpruned([b"a", b"b", b""], 1500), PLAN)
    encoded = search.encoded.normal_()[:3].split([2, 1])

    def explore(rows, state, row, stays, text, probability, emitted):
        if row >= len(rows):
            sums[text] += probability
            return
        state = Prediction(*(each.clone() for each in state))
        state.states[0, 0] = vocabulary.embedding[text[-1] if text else 2]
        logits = state.logits(transducer, BACKEND, rows[row, None], torch.tensor([emitted]))[0]
        duration = int(logits[3:].argmax())
        for token, share in enumerate(logits[:3].softmax(0).tolist()):
            may_stay = token != 2 and not duration and stays + 1 < MOST_STEPS_PER_ROW
            place = (row, stays + 1) if may_stay else (row + max(duration, 1), 0)
            explore(rows, state, *place, text + (token,) * (token != 2), probability * share, token != 2)

    for found, rows in zip(searched(search, [2, 1], [(0, None)] * 2), encoded, strict=True):
        sums = defaultdict(float)
        explore(rows, Prediction.empty(transducer, BACKEND, 1), 0, 0, (), 1.0, True)
        assert_same_ranking(found, {text: math.log(probability) for text, probability in sums.items()})


def test_an_attention_decoder_equals_trying_every_text(seeded):
    table = (3 * torch.randn(4**5, 3)).log_softmax(1)
    table[4**3 :] = torch.tensor([-math.inf, -math.inf, 0])  # Every text ends after three tokens.

    class Decoder:
        """Its next token depends on all of a line's own."""

        slots, positions, pasts = 1, 5, torch.zeros(41, dtype=torch.long)

        def remember(self, *_):
            pass

        def __call__(self, tokens, lines, positions):
            self.pasts[lines] = (self.pasts[lines] * 4 + tokens + 1) * (lines < 40)
            return table[self.pasts[lines]]

        def inherit(self, lines, parents):
            self.pasts[lines] = self.pasts[parents]

        logits = staticmethod(torch.clone)

    vocabulary, plan = attention.Vocabulary(0, 2, torch.zeros(3, 3)), Plan((16,), 16, (1,), 1, 1, 0)
    tables = Tables(Guidance(Letters([b"a", b"b", b""]), 40, margin=math.inf), BACKEND)
    (found,) = searched(attention.AttentionSearch(Decoder(), vocabulary, tables, plan, 1, 0), [16], [Prompting((0,))])
    expected = {}
    for text in (text for length in range(4) for text in itertools.product(range(2), repeat=length)):
        pasts = itertools.accumulate(text, lambda past, token: past * 4 + token + 1, initial=1)
        expected[text] = sum(float(table[past, it]) for past, it in zip(pasts, (*text, 2), strict=True)) / (
            len(text) + 1
        )
    assert_same_ranking(found, expected)


@pytest.mark.parametrize(("model", "keyword"), [("engine", "terns"), ("wav2vec2", "earfull"), ("whisper", "Earful")])
def test_one_callers_keywords_change_its_text_and_no_others(request, model, keyword):
    engine, clip = request.getfixturevalue(model), SPEECH[:40_000]
    calls = [{}, {"keywords": [keyword], "keyword_weight": 3}, {}, {"keywords": "zebra crossing, 你好"}] * 2
    with ThreadPoolExecutor(len(calls)) as pool:
        together = list(pool.map(lambda settings: engine.transcribe(clip, **settings), calls))
    assert together[:4] == together[4:] == [engine.transcribe(clip, **settings) for settings in calls[:4]]
    assert keyword.lower() in together[1].text.lower() and keyword.lower() not in together[0].text.lower()
    assert together[3].text == together[0].text
    assert ("cannot write 1 of the keywords" in str(together[3].warnings)) == (model != "whisper")


@pytest.mark.parametrize("model", [None, WAV2VEC2, WHISPER])
def test_a_beam_gives_alternatives_and_word_times_alone_or_batched(model, engine):
    with Engine(model, beam=4) as beam:
        result, short, _ = beam.transcribe([SPEECH, SPEECH[:40_000], np.zeros(16_000)])
        assert beam.transcribe(SPEECH[:40_000]).words == short.words
    texts, scores, _ = zip(*result.alternatives, strict=True)
    assert texts[0] == result.text and 1 < len(set(texts)) == len(texts) <= 4 and list(scores) == sorted(scores)[::-1]
    assert result.as_dict()["alternatives"][1] == {"text": texts[1], "score": scores[1]}
    config = Config(sample_rate=16_000, max_alternatives=2, punctuation=True)
    assert [it["text"] for it in json.loads(final_message([result], None, config))["alternatives"]] == list(texts[:2])
    assert (plain(result.words[-1].word), result.words[-1].end) == ("appear", pytest.approx(11.2, abs=0.3))


def test_a_keyword_earns_less_in_a_long_list_and_no_more_for_being_long():
    letters = Letters([b"", b" ", *(bytes([letter]) for letter in b"abcdefghij")])
    others = ["".join(word) for word in itertools.product("abcdefghij", repeat=3)]

    def earned(word, rest):
        keywords, scorers = compile_keywords((word, *rest), letters, 1.0), Scorers(Tables(Guidance(letters), BACKEND))
        contexts, total = torch.from_numpy(scorers.load([keywords])), 0.0
        for letter in word:
            score, contexts = scorers.extend(contexts, torch.tensor([[letters.of_token.index(letter.encode())]]))
            total, contexts = total + float(score), contexts[:, 0]
        return total

    assert earned("badge", others[:50]) == earned("badge", []) == 4
    assert earned("badge", others[:999]) == pytest.approx(2)
    assert earned("beheadedjade", []) == earned("beheade", []) == 6


def test_keywords_come_as_a_list_a_text_or_a_file_but_a_list_names_no_file(tmp_path):
    (file := tmp_path / "names.txt").write_bytes('\ufeffRay Serve\r\n\r\n "Earful";\r\nEarful\n'.encode())
    for given in (["Ray  Serve", "Earful", ""], "Ray Serve, Earful", file, str(file)):
        assert CallOptions(keywords=given).keywords == ("Ray Serve", "Earful")
    assert CallOptions(keywords=[str(file)]).keywords == (str(file),)
    for given, cause in [("gone.txt", "cannot read"), (list(map(str, range(20_001))), "20,000"), ([1], "give a list")]:
        with pytest.raises(SetupError, match=cause):
            CallOptions.parse({"keywords": given})
    with pytest.raises(SetupError, match="no n-gram"):
        Engine(WHISPER, lm=file)
