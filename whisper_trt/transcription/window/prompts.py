"""What Whisper is told came before a window: the user's prompt, and a sample of a Chinese script.

Earlier windows' text is never part of it. That makes windows depend on each other, carries loops forward, and makes
turbo skip words.
"""

from whisper_trt.engine.requests import MAX_CONTEXT_TOKENS
from whisper_trt.model.tokenizer import Tokenizer
from whisper_trt.options import TranscriptionOptions

# Whisper has one token for Chinese, and writes it in the script of what came before.
_SCRIPT_SAMPLES = {"zh-CN": "这段录音是用简体中文记录的。", "zh-TW": "這段錄音是用繁體中文記錄的。"}


def script_tokens(tokenizer: Tokenizer, options: TranscriptionOptions) -> tuple[int, ...]:
    """For windows in Chinese."""
    scripts = [tag for tag in (options.language or "").split(",") if tag in _SCRIPT_SAMPLES]
    steered = scripts and options.task == "transcribe"
    return tuple(tokenizer.encode(_SCRIPT_SAMPLES[scripts[0]])) if steered else ()


def prompt_tokens(tokenizer: Tokenizer, options: TranscriptionOptions) -> tuple[int, ...]:
    """The prompt's end, within the part of Whisper's context that a script's sample leaves."""
    room, prompt = MAX_CONTEXT_TOKENS - len(script_tokens(tokenizer, options)), (options.initial_prompt or "").strip()
    return tuple(tokenizer.encode(" " + prompt)[-room:]) if prompt else ()
