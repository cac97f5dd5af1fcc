import pytest

from tests.scripted import tiny_checkpoint
from tests.support import sample
from whisper_trt.languages import LANGUAGE_NAMES
from whisper_trt.model import scripts
from whisper_trt.options import TranscriptionOptions
from whisper_trt.transcription.window.prompts import Spelling

SENTENCES = {
    "en": "It costs £5, naïvely.",
    "is": "Það er gott veður.",
    "ru": "Я купил iPhone.",
    "hi": "दरवाज़ा खोलिए।",
    "pa": "ਜਿਹੜੇ ਸਾਰੇ ਹੀ ਝੂਠੇ ਸਨ",
    "ta": "என்ன வேண்டுமானாலும் நடக்கலாம்",
    "th": "ขอบคุณครับ ไม่เป็นไร",
    "ja": "東京タワーへ行きました。",
    "ko": "집에 가?",
    "ur": "دروازہ کھولیے",
}


def is_banned(text, language, **options):
    tokenizer = tiny_checkpoint().tokenizer
    banned = Spelling.of(tokenizer, TranscriptionOptions(**options | {"language": language})).banned_scripts
    written = (scripts.of_token(tokenizer.decode_bytes([token])) for token in tokenizer.encode(" " + text))
    return any(each & banned & ~scripts.of_language(language or "sv") for each in written)


@pytest.mark.parametrize("language", SENTENCES)
def test_a_language_may_write_its_own_script_and_latin_but_no_other(language):
    assert {code for code, text in SENTENCES.items() if not is_banned(text, language)} == {language, "en"}


def test_with_no_language_given_only_icelandic_letters_are_banned():
    assert [code for code, text in SENTENCES.items() if is_banned(text, None)] == ["is"]


def test_the_user_s_own_text_lifts_a_ban():
    assert not is_banned("Москва", "en", hotwords="Москва") and not is_banned("Москва", "en", initial_prompt="Да.")


def test_the_table_names_only_whisper_s_languages():
    assert set(" ".join(scripts._LANGUAGES.values()).split()) <= LANGUAGE_NAMES.keys()


def test_a_real_model_writes_the_script_that_was_given(tiny):
    text = tiny.transcribe(sample("chinese")[0], language="ko").text
    assert scripts.of_text(text) & scripts.of_language("ko") and not scripts.of_text(text) & scripts.of_language("ru")
    assert not scripts.of_text(tiny.transcribe(sample("chinese")[0], language="de").text) & ~scripts.LATIN
