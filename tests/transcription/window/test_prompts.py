from tests.scripted import tiny_checkpoint
from tests.support import sample, wer
from whisper_trt.engine.requests import MAX_CONTEXT_TOKENS
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.window.prompts import Spelling, prompt_tokens

LONG_CHINESE = "开头" + "今天的会议讨论了明年的预算和新产品的计划。" * 29 + "结尾"


def prompt_text(**options):
    tokenizer = tiny_checkpoint().tokenizer
    tokens = prompt_tokens(tokenizer, TranscriptionOptions(**options), Spelling())
    assert len(tokens) <= MAX_CONTEXT_TOKENS
    return tokenizer.decode(tokens)


def test_a_short_prompt_is_kept_whole_and_terms_are_no_part_of_it():
    assert prompt_text(hotwords="Kubernetes", initial_prompt="Hello there. ") == " Hello there."
    assert prompt_text(initial_prompt=" ") == ""


def test_a_long_prompt_keeps_its_end():
    text = prompt_text(initial_prompt=LONG_CHINESE)
    assert text.endswith("结尾") and "开头" not in text


def test_the_longest_prompt_leaves_room_for_the_text(tiny):
    audio, _ = sample("chinese")
    transcript = tiny.transcribe(audio, language="zh", initial_prompt=LONG_CHINESE, hotwords="公园 天气")
    assert len(LONG_CHINESE) > 600 and 8 <= len(transcript.text) <= 40


def test_the_prompt_reaches_the_model(tiny):
    audio, text = sample("weather")
    prompt = text.upper()[:-1].replace("WEEK", "YEAR") + " AND SO ON"
    shouted = tiny.transcribe(audio, language="en", initial_prompt=prompt)
    assert shouted.text.isupper() and wer(text, shouted.text) < 20
