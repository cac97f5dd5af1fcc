"""Whisper's byte-pair tokenizer and its special tokens, from the checkpoint's own vocabulary."""

import re
from collections.abc import Iterable
from typing import Any

import tiktoken

from whisper_trt.languages import LANGUAGE_NAMES
from whisper_trt.model import scripts

SECONDS_PER_TIMESTAMP = 0.02
_GPT2_PIECES = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
# tiktoken panics over a very long run of spaces, and older releases take quadratic time over one of letters. So it gets
# stretches that end before a space where there is one, which changes no token.
_STRETCH = re.compile(r".{1,1000}(?:\Z|(?<=\S)(?= ))|.{1,1000}", re.DOTALL)
_SMALLEST_MULTILINGUAL_VOCABULARY = 51_865


def _spelling_to_latin1() -> dict[int, int]:
    """Vocabulary files spell each unprintable byte as a code point from 256 up, in order."""
    unprintable = [*range(33), *range(127, 161), 173]
    return {256 + index: byte for index, byte in enumerate(unprintable)}


class Tokenizer:
    def __init__(self, vocabulary: dict[str, int], config: dict[str, Any]) -> None:
        self.end = vocabulary["<|endoftext|>"]  # Text tokens are the ids below this one.
        self.start = vocabulary["<|startoftranscript|>"]
        self.previous = vocabulary["<|startofprev|>"]
        self.no_speech = vocabulary.get("<|nospeech|>") or vocabulary["<|nocaptions|>"]
        self.no_timestamps = vocabulary["<|notimestamps|>"]
        self.first_timestamp = self.no_timestamps + 1
        self.tasks = {task: vocabulary[f"<|{task}|>"] for task in ("transcribe", "translate")}
        self.multilingual = bool(
            config.get("is_multilingual", config["vocab_size"] >= _SMALLEST_MULTILINGUAL_VOCABULARY)
        )
        self.languages = {code: vocabulary[f"<|{code}|>"] for code in LANGUAGE_NAMES if f"<|{code}|>" in vocabulary}
        self.language_codes = {token: code for code, token in self.languages.items()}
        self.suppressed = (*(config.get("suppress_tokens") or ()), *range(self.end + 1, self.first_timestamp))
        # Whisper also bans a lone space there. But in Gurmukhi, Bengali or Georgian, every word begins with one.
        self.suppressed_at_first = (self.end,)
        self.latest_first_timestamp = self.first_timestamp + config.get("max_initial_timestamp_index", 50)

        table = _spelling_to_latin1()
        ranks = {
            spelling.translate(table).encode("latin-1"): token
            for spelling, token in vocabulary.items()
            if token < self.end
        }
        self._encoding = tiktoken.Encoding("whisper", pat_str=_GPT2_PIECES, mergeable_ranks=ranks, special_tokens={})

    @property
    def continuing_words(self) -> list[int]:
        """The tokens that start with a letter or a digit, or with a part of a character."""
        starts = (
            self._encoding.decode_single_token_bytes(token).decode(errors="replace")[:1] for token in range(self.end)
        )
        return [token for token, start in enumerate(starts) if start.isalnum() or start == "\ufffd"]

    @property
    def scripts(self) -> list[int]:
        """Those that each text token writes."""
        return [scripts.of_token(self._encoding.decode_single_token_bytes(token)) for token in range(self.end)]

    def encode(self, text: str) -> list[int]:
        """Text that spells a special token stays text."""
        return [token for stretch in _STRETCH.findall(text) for token in self._encoding.encode_ordinary(stretch)]

    def decode_bytes(self, tokens: Iterable[int]) -> bytes:
        return self._encoding.decode_bytes([token for token in tokens if token < self.end])

    def decode(self, tokens: Iterable[int]) -> str:
        """The text tokens alone. A character whose bytes are incomplete is left out, never shown as U+FFFD."""
        return self.decode_bytes(tokens).decode(errors="ignore").replace("\ufffd", "")

    def seconds(self, timestamp: int) -> float:
        return (timestamp - self.first_timestamp) * SECONDS_PER_TIMESTAMP
