"""Making, reading and refusing n-gram models."""

import gzip
import io
import math
import random

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from earful import SetupError
from earful.search.automaton import Automaton
from earful.search.letters import Letters
from earful.search.ngram.arpa import read_arpa
from earful.search.ngram.grammar import build_grammar
from earful.search.ngram.store import load_language_model
from earful.search.ngram.training import Corpus
from earful.search.scorers import follow
from tests.support.language_models import ARPA, backed_off, entries_of
from tests.support.processes import earful

LETTERS = Letters([b"", b" ", b"a", b"b", b"c"])


def scorer(path):
    """From words to the log10 probability of each, given those before it."""
    arpa = read_arpa(path)
    grammar, numbers = build_grammar(arpa), {word.decode(): number for number, word in enumerate(arpa.words)}
    automaton = Automaton(*map(torch.from_numpy, grammar.automaton))

    def scores(words):
        state = torch.tensor([grammar.start])
        for word in words:
            weight, (state,) = follow(
                automaton, grammar.words, state, torch.tensor([[numbers.get(word, grammar.unknown)]])
            )
            yield float(weight) / math.log(10)

    return scores


@given(st.integers(0, 10**6), st.integers(1, 4))
def test_a_trained_model_sums_to_one_and_scores_as_backing_off_does(tmp_path_factory, seed, order):
    rng, file, words = random.Random(seed), io.StringIO(), ["a", "b", "c", "ab", "ca"]
    Corpus([rng.choices(words, k=rng.randint(1, 6)) for _ in range(rng.randint(1, 30))]).write_arpa(order, file)
    (path := tmp_path_factory.mktemp("lm") / "model.arpa").write_text(file.getvalue())
    entries, sentence = entries_of(file.getvalue()), [*rng.choices([*words, "other"], k=8), "</s>"]
    assert list(scorer(path)(sentence)) == pytest.approx(backed_off(entries, sentence), abs=1e-4)
    following = [key[0] for key in entries if len(key) == 1]
    assert sum(10 ** backed_off(entries, [*sentence[:3], word])[-1] for word in following) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: gzip.compress(text.encode()),
        lambda text: ("\ufeffMade by hand\n" + text).replace("\n", "\r\n").replace("\t", " ").encode(),
    ],
    ids=["plain", "gzipped", "from Windows"],
)
def test_a_pruned_model_that_lacks_suffixes(tmp_path, save):
    (tmp_path / "model").write_bytes(save(ARPA))
    for sentence in (["ab", "c", "ba", "</s>"], ["c", "ab", "c", "c"], ["other", "ba", "ab"]):
        assert list(scorer(tmp_path / "model")(sentence)) == pytest.approx(
            backed_off(entries_of(ARPA), sentence), abs=1e-5
        )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("mmap lm http://kheafield.com/code format version 5\n\0", "binary.*ARPA"),
        ("just some text", "no ARPA file"),
        (ARPA.partition("-0.4\tc ba")[0], "cut short"),
        (ARPA.replace("ngram 2=3", "ngram 2=4"), "line 19: there are 3 2-grams"),
        (ARPA.replace("-0.7\tc", "0.7\tc"), "line 11: .*0 or less"),
        (ARPA.replace("-0.7\tc", "nan\tc"), "line 11"),
        (ARPA.replace("-0.7\tc", "-0,7\tc"), "line 11: .*not a number"),
        (ARPA.replace("<s> ab c", "<s> ab d"), "line 20: the word 'd'"),
        (ARPA.replace("<s> ab c", "<s> c c"), "line 20: no shorter"),
        (ARPA.replace("c ab\t", "<s> ab\t"), "twice"),
        (ARPA.replace("ba", "▁ba"), "line 12: .*part of a word"),
        (ARPA.replace("ab", "яя").replace("ba", "юю"), "line 10: .*cannot write яя"),
        (ARPA.replace("ab", "a").replace("ba", "b"), "single letters"),
    ],
)
def test_a_wrong_file_gets_its_line_and_cause(tmp_path, text, cause):
    (tmp_path / "model.arpa").write_text(text)
    with pytest.raises(SetupError, match=cause):
        load_language_model(str(tmp_path / "model.arpa"), LETTERS)


@settings(max_examples=300)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(ARPA)),
            st.integers(0, 12),
            st.binary(max_size=3) | st.sampled_from([b"\n", b"\\", b"9", b"-inf", b"1e999", b"<unk>"]),
        ),
        min_size=1,
        max_size=3,
    ),
    st.booleans(),
)
def test_a_damaged_file_loads_with_finite_scores_or_is_refused(tmp_path_factory, edits, is_gzipped):
    data = bytearray(gzip.compress(ARPA.encode(), mtime=0) if is_gzipped else ARPA.encode())
    for at, length, new in edits:
        data[at : at + length] = new
    (path := tmp_path_factory.mktemp("fuzz") / "model").write_bytes(data)
    try:
        model = load_language_model(str(path), LETTERS)
    except SetupError as error:
        assert str(path) in str(error) and "\n" not in str(error)
    else:
        assert all(map(math.isfinite, [*model.grammar.automaton.weights, *model.lexicon.prospects]))


def test_the_command_takes_any_letter_case_and_names_what_it_cannot_use(tmp_path):
    (tmp_path / "upper.txt").write_bytes("\ufeffEARFUL TURNS SPEECH,\r\n\r\nInto Text. 你\r\n".encode())
    (tmp_path / "lower.txt").write_text("earful turns speech\ninto text 你")
    (tmp_path / "other.txt").write_text("你好")
    assert "unknown: 1 (你)" in earful("lm", "upper.txt", "upper.arpa.gz", cwd=tmp_path).stderr
    assert earful("lm", "lower.txt", "lower.arpa", cwd=tmp_path).returncode == 0
    assert gzip.decompress((tmp_path / "upper.arpa.gz").read_bytes()) == (tmp_path / "lower.arpa").read_bytes()
    assert "cannot write most" in earful("lm", "other.txt", "other.arpa", cwd=tmp_path).stderr
    assert "text itself" in earful("lm", "lower.txt", "lower.txt", cwd=tmp_path).stderr
