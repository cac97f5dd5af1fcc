"""Which chat endpoint translates. Each field is a flag of `serve` and of `transcribe`."""

import os
import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from whisper_trt.errors import OptionError
from whisper_trt.languages import language_tags
from whisper_trt.schema import Schema, option

_KEY_VARIABLE = "WHISPER_TRT_TRANSLATOR_KEY"
_ROUTE = "/chat/completions"


def target_language(given: object, name: str) -> str:
    """The tag of the one language that the option `name` asks for."""
    try:
        (tag,) = language_tags(given if isinstance(given, str) else None)
    except ValueError:
        problem = f"{name} must be one language, such as de, zh-TW or German, not {repr(given)[:60]}."
        raise OptionError(problem, name) from None
    return tag


def _chat_url(given: str) -> str:
    """The refusal does not repeat it, since it may hold a password."""
    try:
        parts = urlsplit(given := str(given).strip())
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and given.isprintable()
    except ValueError:
        is_sound = False
    if not is_sound:
        raise OptionError("--translator must be a URL such as http://localhost:8000/v1.", "translator")
    return parts._replace(path=(parts.path.rstrip("/") or "/v1").removesuffix(_ROUTE) + _ROUTE).geturl()


@dataclass(frozen=True, kw_only=True, repr=False)  # Its key must stay out of logs.
class TranslatorSettings(Schema):
    translator: str | None = option(None, "send text to this OpenAI-compatible chat API", "URL", clean=_chat_url)
    translator_model: str | None = option(None, "the translator's model", "NAME")
    translator_key: str | None = option(None, f"its key (default: ${_KEY_VARIABLE}, which `ps` does not show)", "KEY")
    translator_timeout: float = option(20, "seconds for it to translate a sentence", "S", within=(0.1, 3600))
    translator_requests: int = option(8, "sentences to send it at once", within=(1, 1000))

    def __post_init__(self) -> None:
        if self.translator and self.translator_key is None:
            object.__setattr__(self, "translator_key", os.environ.get(_KEY_VARIABLE) or None)
        if self.translator_key is not None and not re.fullmatch(r"[!-~]+", str(self.translator_key)):
            raise OptionError("The translator's key must be printable ASCII, with no spaces.", "translator_key")
        super().__post_init__()
        if self.translator and not self.translator_model:
            raise OptionError("--translator needs --translator-model.", "translator_model")
        if not self.translator and (self.translator_model or self.translator_key):
            raise OptionError("--translator-model and --translator-key need --translator.", "translator")
