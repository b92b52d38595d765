"""`earful lm`."""

import gzip
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import typer

from earful.command_line import command, say
from earful.errors import SetupError
from earful.options import DEFAULT_MODEL


@command
def lm(
    text: Annotated[str, typer.Argument(help="UTF-8 text, perhaps gzipped, with a sentence or a paragraph to a line.")],
    out: Annotated[Path, typer.Argument(help="The ARPA file to write. A name that ends in .gz is gzipped.")],
    model: Annotated[str, typer.Option(help="The speech model that it is for.")] = DEFAULT_MODEL,
    order: Annotated[int, typer.Option(min=1, max=6, help="The longest n-grams.")] = 3,
) -> None:
    """Make an n-gram language model for --lm from your own text."""
    from earful.formats.manifests.lines import read_lines
    from earful.machine import written_whole
    from earful.models.catalog import open_model
    from earful.search.ngram.lexicon import words_of
    from earful.search.ngram.training import Corpus
    from earful.stores import Stores, explained

    speech, stores = open_model(model), Stores()
    speech.require_language_models()
    if (source := stores.add(text)) == stores.add(str(out)):
        raise SetupError(f"{out} is the text itself. Give another name for the model.")
    spellable: dict[str, bool] = {}
    left_out: Counter[str] = Counter()

    def sentences() -> Iterator[list[str]]:
        for words in map(words_of, read_lines(stores, source)):
            spellable.update((word, speech.letters.can_spell(word)) for word in words if word not in spellable)
            left_out.update(word for word in words if not spellable[word])
            yield [word if spellable[word] else "<unk>" for word in words]

    corpus = Corpus(sentences())
    examples = ", ".join(word[:30] for word, _ in left_out.most_common(3))
    if corpus.words <= left_out.total():
        raise SetupError(
            f"{model} cannot write most words of {text}, such as {examples}." if left_out else f"{text} has no words."
        )
    with explained(f"write {out}"), written_whole(out) as scratch:
        opener = gzip.open(scratch, "wt", 4, "utf-8") if out.suffix == ".gz" else scratch.open("w", encoding="utf-8")  # noqa: SIM115
        with opener as file:
            count = corpus.write_arpa(order, file)
    say(f"Wrote {count:,} n-grams to {out}, from {corpus.words:,} words.")
    if left_out:
        say(f"Words that the speech model cannot write, and that count as unknown: {left_out.total():,} ({examples}).")
