from tests.scripted import tiny_checkpoint
from tests.support import sample, wer
from whisper_trt.engine.requests import MAX_CONTEXT_TOKENS
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.window.prompts import prompt_tokens

LONG_CHINESE = "开头" + "今天的会议讨论了明年的预算和新产品的计划。" * 29 + "结尾"


def prompt_text(**options):
    tokenizer = tiny_checkpoint().tokenizer
    tokens = prompt_tokens(tokenizer, TranscriptionOptions(**options))
    assert len(tokens) <= MAX_CONTEXT_TOKENS
    return tokenizer.decode(tokens)


def test_short_texts_are_kept_whole():
    assert prompt_text(hotwords="Kubernetes", initial_prompt="Hello there. ") == " Kubernetes Hello there."
    assert prompt_text(hotwords=" ", initial_prompt="") == ""


def test_a_long_prompt_keeps_its_end_beside_the_hotwords():
    text = prompt_text(hotwords="量子计算", initial_prompt=LONG_CHINESE)
    assert text.startswith(" 量子计算") and text.endswith("结尾") and "开头" not in text


def test_long_hotwords_keep_their_start_and_leave_the_prompt_half():
    text = prompt_text(
        hotwords="first " + " ".join(f"term{n}" for n in range(500)), initial_prompt="word " * 500 + "last"
    )
    assert text.startswith(" first term") and text.endswith("word last")
    assert abs(text.count("word") - MAX_CONTEXT_TOKENS / 2) <= 2


def test_the_longest_prompt_leaves_room_for_the_text(tiny):
    audio, _ = sample("chinese")
    transcript = tiny.transcribe(audio, language="zh", initial_prompt=LONG_CHINESE, hotwords="公园 天气")
    assert len(LONG_CHINESE) > 600 and 8 <= len(transcript.text) <= 40


def test_hotwords_reach_the_model(tiny):
    audio, text = sample("weather")
    shouted = tiny.transcribe(audio, language="en", hotwords=text.upper()[:-1].replace("WEEK", "YEAR") + " AND SO ON")
    assert shouted.text.isupper() and wer(text, shouted.text) < 20
