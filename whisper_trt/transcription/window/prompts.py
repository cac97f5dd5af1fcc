"""What steers a window's text: the user's prompt, and the script of its language.

Earlier windows' text is never part of a prompt. That makes windows depend on each other, carries loops forward, and
makes turbo skip words.
"""

from dataclasses import dataclass, replace

from whisper_trt.engine.requests import MAX_CONTEXT_TOKENS, Request
from whisper_trt.model import scripts
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions

# Whisper has one token for Chinese, and writes it in the script of what came before.
_CHINESE_SAMPLES = {"zh-CN": "这段录音是用简体中文记录的。", "zh-TW": "這段錄音是用繁體中文記錄的。"}


@dataclass(frozen=True)
class Spelling:
    """Whisper takes a language only as a hint, and may write it in a neighbour's script."""

    chinese_sample: tuple[int, ...] = ()
    banned_scripts: int = 0  # Except in a language that uses them.

    @classmethod
    def of(cls, tokenizer: Tokenizer, options: TranscriptionOptions) -> "Spelling":
        """Names may be in Latin letters in any language, and in any script that the user's own text has.

        With no language given, a phrase that is too short to change the language is better in its own script than
        translated. So only Icelandic's letters are banned, which turbo puts into other languages.
        """
        if options.task != "transcribe":
            return cls()
        samples = [_CHINESE_SAMPLES[tag] for tag in (options.language or "").split(",") if tag in _CHINESE_SAMPLES]
        own = scripts.of_text("".join([options.initial_prompt or "", *(term.text for term in options.terms)]))
        banned = scripts.ALL if options.forced_language else scripts.ICELANDIC
        return cls(tuple(tokenizer.encode(samples[0])) if samples else (), banned & ~own & ~scripts.LATIN)

    def applied(self, request: Request, language: str) -> Request:
        context = request.context + self.chinese_sample * (language == "zh")
        banned = self.banned_scripts & ~scripts.of_language(language)
        return replace(request, language=language, context=context, banned_scripts=banned)


def prompt_tokens(tokenizer: Tokenizer, options: TranscriptionOptions, spelling: Spelling) -> tuple[int, ...]:
    """The prompt's end, within the part of Whisper's context that a sample of Chinese leaves."""
    room, prompt = MAX_CONTEXT_TOKENS - len(spelling.chinese_sample), (options.initial_prompt or "").strip()
    return tuple(tokenizer.encode(" " + prompt)[-room:]) if prompt else ()
