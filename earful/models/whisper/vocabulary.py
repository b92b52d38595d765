"""Whisper's tokens: text as bytes, and those that tell the decoder what to do."""

import re
from functools import cached_property, lru_cache
from typing import Any

from tokenizers import Tokenizer, models, pre_tokenizers

from earful.errors import SetupError
from earful.models.files import ModelFiles
from earful.search.prompting import Prompting

_LANGUAGE = re.compile(r"<\|([a-z]{2,3})\|>")
_TIMESTAMPS = 1501
_LEAST_MULTILINGUAL_TOKENS = 51865
_PROMPT_CHARACTERS = 5000
"""More than its tokens ever hold."""

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_OF = dict(enumerate(sorted(set(range(256)).difference(_PRINTABLE)), 256))
"""A vocabulary writes each byte that Latin-1 cannot print as a character from 256 on."""


class Vocabulary:
    def __init__(self, files: ModelFiles, config: dict[str, Any]) -> None:
        self._text, self._merges, added = _read(files)
        generation = files.optional_json("generation_config.json")
        self.size, self._most_prompt = config["vocab_size"], config["max_target_positions"] // 2 - 1
        self._control = {name: number for name, number in (self._text | added).items() if name.startswith("<|")}
        if "<|notimestamps|>" not in self._control:
            raise SetupError("its tokenizer lacks Whisper's control tokens")
        self.start, self.end = self._control["<|startoftranscript|>"], self._control["<|endoftext|>"]
        self.is_multilingual = generation.get("is_multilingual", self.size >= _LEAST_MULTILINGUAL_TOKENS)
        found = {match[1]: number for name, number in self._control.items() if (match := _LANGUAGE.fullmatch(name))}
        self.languages = found if self.is_multilingual else {"en": self.start}
        self._codes = {number: code for code, number in self.languages.items()}
        timestamps = range(first := self._control["<|notimestamps|>"] + 1, first + _TIMESTAMPS)
        stated = config | generation
        self.never = {*(stated.get("suppress_tokens") or ()), *self._control.values(), *timestamps} - {self.end}
        self.never_first = set(stated.get("begin_suppress_tokens") or ())
        self._added_text = {number: name for name, number in added.items() if name not in self._control}
        self._prompt_tokens = lru_cache(256)(self._encode_prompt)

    def pieces(self) -> list[bytes]:
        """By id. Control tokens are spelt as nothing."""
        pieces = [self._added_text.get(number, "").encode() for number in range(self.size)]
        for text, number in self._text.items():
            if number < self.size and text not in self._control:
                pieces[number] = text.translate(_BYTE_OF).encode("latin-1")
        return pieces

    def prompting(self, language: str | None, translate: bool, prompt: str | None, wants_times: bool) -> Prompting:
        """With no language, a multilingual model detects it."""
        control, prompt = self._control, (prompt or "").strip()[-_PROMPT_CHARACTERS:]
        before = (control["<|startofprev|>"], *self._prompt_tokens(prompt)) if prompt else ()
        task = (
            self.languages[language] if language else self.end,
            control["<|translate|>" if translate else "<|transcribe|>"],
        )
        prefix = (*before, self.start, *task * self.is_multilingual, control["<|notimestamps|>"])
        return Prompting(prefix, len(before) + 1 if self.is_multilingual and not language else None, wants_times)

    def language_in(self, prefix: tuple[int, ...]) -> str:
        return self._codes[prefix[-3]] if self.is_multilingual else "en"

    def _encode_prompt(self, prompt: str) -> list[int]:
        return list(self._tokenizer.encode(" " + prompt.encode(errors="replace").decode()).ids[-self._most_prompt :])

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        """Without the control tokens, so that a prompt which spells one stays text."""
        pairs = (merge.split(" ") if isinstance(merge, str) else merge for merge in self._merges)
        tokenizer = Tokenizer(models.BPE(self._text, [(first, second) for first, second in pairs]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        return tokenizer


def _read(files: ModelFiles) -> tuple[dict[str, int], list[Any], dict[str, int]]:
    """The tokens of text, their merges, and the added tokens."""
    if files.need("tokenizer.json", "vocab.json").name == "vocab.json":
        lines = files.need("merges.txt").read_text("utf-8").splitlines()
        merges = [line for line in lines if line and not line.startswith("#version")]
        return files.json("vocab.json"), merges, files.json("added_tokens.json")
    tokenizer = files.json("tokenizer.json")
    added = {token["content"]: token["id"] for token in tokenizer["added_tokens"]}
    return tokenizer["model"]["vocab"], tokenizer["model"]["merges"], added
