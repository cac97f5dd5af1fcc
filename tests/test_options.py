import math
from pathlib import Path

import numpy as np
import pytest

from whisper_trt.errors import OptionError
from whisper_trt.languages import LANGUAGE_NAMES, language_tags
from whisper_trt.options import EngineOptions, TranscriptionOptions, cache_folder

AS_TYPED = {
    "en": ["en", "EN", " en\n", "en-US", "en_GB", "en_US.UTF-8", "English", "English (United States)"],
    "pt": ["pt-BR", "Português", "Portugue\u0302s"],
    "zh": ["zh", "Mandarin", "中文"],
    "zh-CN": ["zh-CN", "cmn-Hans-CN", "Chinese (Simplified)"],
    "zh-TW": ["zh_tw", "zh-Hant-TW", "zh-HK"],
    "en,de": ["en,de", "English, German,", ["en-US", "en-GB", "de"]],
    "yue": ["Cantonese", "yue-HK"],
    "de": ["German", "Deutsch"],
    "ht": ["Haitian Creole"],
    "no": ["no", "nb-NO"],
    "he": ["iw"],
    "jw": ["jv"],
    "tl": ["fil-PH"],
    None: [None, "", " ", "auto", "Auto", []],
}


@pytest.mark.parametrize(("typed", "code"), [(typed, code) for code in AS_TYPED for typed in AS_TYPED[code]])
def test_a_language_is_understood_as_people_type_it(typed, code):
    assert TranscriptionOptions(language=typed).language == code


def test_every_code_and_name_is_understood():
    for code, name in LANGUAGE_NAMES.items():
        assert language_tags(code) == language_tags(name.title()) == [code]


@pytest.mark.parametrize("typed", ["xx", "Klingon", "-", "<|en|>", pytest.param("x" * 2000, id="long")])
def test_an_unknown_language_is_refused_with_examples(typed):
    with pytest.raises(OptionError, match=r"Unknown language.*'pt-BR'") as refusal:
        TranscriptionOptions(language=typed)
    assert refusal.value.option == "language"
    assert typed[:10] in str(refusal.value)
    assert len(str(refusal.value)) < 250


def test_a_list_of_languages_has_a_limit():
    with pytest.raises(OptionError, match="2001 characters, and the limit is 2000"):
        TranscriptionOptions(language="en," * 667)


BAD_VALUES = {
    TranscriptionOptions: {
        "language": [5, [5]],
        "task": ["summarise", None, ["translate"]],
        "beam_size": [0, 9, 2.5, "5", True, None],
        "patience": [0, math.inf],
        "length_penalty": [-1, math.nan],
        "temperature": [-0.1, 1.5, math.nan, "0", [0, 0.2]],
        "initial_prompt": [7, b"text"],
        "hotwords": [{"word": 1}, 7],
        "replace": ["a=b", 7],
        "word_timestamps": ["false", 1],
        "track": [0, "1"],
        "vad_threshold": [2],
        "no_speech_threshold": [-1],
    },
    EngineOptions: {
        "backend": ["onnx"],
        "precision": ["int4"],
        "device": ["gpu", "cuda:", "cuda:-1", "cpu:0", None],
        "max_batch_size": [0, 257, 1.5],
        "gpu_memory_gb": [0, math.nan, "8"],
    },
}


@pytest.mark.parametrize(
    ("kind", "name", "value"),
    [(kind, name, value) for kind, table in BAD_VALUES.items() for name in table for value in table[name]],
)
def test_a_bad_value_is_refused_naming_the_option_and_the_value(kind, name, value):
    with pytest.raises(OptionError, match=f"^{name} must be ") as refusal:
        kind(**{name: value})
    assert refusal.value.option == name
    assert repr(value) in str(refusal.value)


def test_a_number_may_come_from_numpy():
    assert TranscriptionOptions(temperature=np.float64(0.25)).temperature == 0.25


def test_a_beam_that_is_too_wide_is_told_the_limit():
    assert TranscriptionOptions(beam_size=8).beam_size == 8
    with pytest.raises(OptionError, match="from 1 to 8"):
        TranscriptionOptions(beam_size=9)


@pytest.mark.parametrize(("typed", "device"), [("cpu", "cpu"), ("cuda:1", "cuda:1"), ("1", "cuda:1"), (0, "cuda:0")])
def test_a_bare_number_names_a_gpu(typed, device):
    assert EngineOptions(device=typed).device == device


def test_given_engines_mean_tensorrt():
    assert EngineOptions(engine_dir="engines").backend == "tensorrt"
    with pytest.raises(OptionError, match="backend torch"):
        EngineOptions(engine_dir="engines", backend="torch")


def test_the_cache_folder_follows_the_environment(monkeypatch):
    monkeypatch.setenv("WHISPER_TRT_CACHE", "chosen")
    monkeypatch.setenv("XDG_CACHE_HOME", "shared")
    assert cache_folder() == Path("chosen")
    monkeypatch.delenv("WHISPER_TRT_CACHE")
    assert cache_folder() == Path("shared/whisper-trt")
    monkeypatch.delenv("XDG_CACHE_HOME")
    assert cache_folder() == Path.home() / ".cache/whisper-trt"


def test_added_models_are_read_as_aliases_and_names():
    given = ["base", "big=openai/whisper-large-v3@main", "./runs/lr=0.1", "tuned=runs/lr=0.1"]
    assert EngineOptions(add_models=given).added_models == [
        (None, "base"),
        ("big", "openai/whisper-large-v3@main"),
        (None, "./runs/lr=0.1"),
        ("tuned", "runs/lr=0.1"),
    ]
    assert EngineOptions(add_models="base").add_models == ("base",)


@pytest.mark.parametrize("models", [[""], ["big="], ["=base"], ["a b=base"], [3], None, ["base"] * 33])
def test_a_bad_model_to_add_is_refused(models):
    with pytest.raises(OptionError) as raised:
        EngineOptions(add_models=models)
    assert raised.value.option == "add_models"
