import json
import os
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.engine.harness import Engine, tiny_engine
from tests.model.oracle import Oracle, tiny_folder, tiny_oracle
from tests.model.random_checkpoints import TEXT_TOKENS, edit_json, save_random_checkpoint
from tests.support import sample
from whisper_trt.errors import OptionError, StartupError
from whisper_trt.model.checkpoint import load_checkpoint

TURBO_LIKE = {"num_mel_bins": 128, "encoder_layers": 3, "decoder_layers": 1}


@pytest.fixture(scope="module")
def audio():
    return sample("word")[0]


@pytest.fixture
def folder(tmp_path):
    save_random_checkpoint(tmp_path / "model")
    return tmp_path / "model"


@pytest.mark.parametrize(
    "kind",
    [
        pytest.param({"num_mel_bins": 128}, id="128 mel bins"),
        pytest.param({"english_only": True}, id="English only"),
        pytest.param({"encoder_layers": 4, "decoder_attention_heads": 4, "decoder_ffn_dim": 16}, id="distilled"),
        pytest.param({"shard_size": "100KB"}, id="sharded"),
        pytest.param({"dtype": torch.float16}, id="float16"),
        pytest.param({"dtype": torch.bfloat16}, id="bfloat16"),
        pytest.param({"tie_word_embeddings": False}, id="output layer of its own"),
        pytest.param({"max_target_positions": 256}, id="fewer positions"),
    ],
)
def test_a_folder_gives_the_logits_that_transformers_gets(tmp_path, audio, kind):
    oracle = Oracle(save_random_checkpoint(tmp_path, **kind))
    engine, tokens = Engine(load_checkpoint(tmp_path)), list(range(250, 270))

    assert (len(list(tmp_path.glob("*.safetensors"))) > 1) == ("shard_size" in kind)
    torch.testing.assert_close(engine.logits(audio, tokens), oracle.logits(audio, tokens), atol=1e-3, rtol=0)
    assert len(engine.checkpoint.weights_hash) == 64


def test_an_english_only_model_is_told_no_language_or_task(tmp_path, audio):
    oracle = Oracle(save_random_checkpoint(tmp_path, english_only=True))
    engine = Engine(load_checkpoint(tmp_path))
    result = engine.decode(audio, timestamps=False, min_tokens=8, max_tokens=8)

    tokens = result.hypothesis.tokens
    logits = oracle.logits(audio, [engine.tokenizer.start, engine.tokenizer.no_timestamps, *tokens])[1:-1, :TEXT_TOKENS]
    assert list(tokens) == logits.argmax(dim=1).tolist()
    assert result.hypothesis.logprobs == pytest.approx(logits.log_softmax(dim=1).amax(dim=1).tolist(), abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings", "option"),
    [
        (TURBO_LIKE, {"task": "translate"}, "task"),
        ({"english_only": True}, {"task": "translate"}, "task"),
        ({"english_only": True}, {"language": "de"}, "language"),
        ({}, {"language": "yue"}, "language"),
    ],
)
def test_what_a_model_was_not_trained_for_is_refused_naming_one_that_was(tmp_path, audio, kind, settings, option):
    save_random_checkpoint(tmp_path, **kind)
    with pytest.raises(OptionError, match="large-v3") as refusal:
        Engine(load_checkpoint(tmp_path)).decode(audio, **settings)
    assert refusal.value.option == option


def test_pickled_weights_load_like_safetensors(folder):
    expected = load_checkpoint(folder).weights_hash
    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert load_checkpoint(folder).weights_hash == expected


def save_as_openai_whisper(file):
    """Real tiny weights, under the names of openai-whisper's modules."""
    renamings = [
        *[("model.", ""), ("layers", "blocks"), ("fc1", "mlp.0"), ("fc2", "mlp.2"), ("final_layer_norm", "mlp_ln")],
        *[("self_attn", "attn"), ("encoder_attn", "cross_attn"), ("attn_layer_norm", "attn_ln")],
        *[("q_proj", "query"), ("k_proj", "key"), ("v_proj", "value"), ("out_proj", "out")],
        *[("encoder.layer_norm", "encoder.ln_post"), ("decoder.layer_norm", "decoder.ln")],
        *[("embed_positions.weight", "positional_embedding"), ("embed_tokens", "token_embedding")],
    ]
    weights = load_file(tiny_folder() / "model.safetensors")
    for old, new in renamings:
        weights = {name.replace(old, new): weight for name, weight in weights.items()}
    dims = {"n_mels": 80, "n_vocab": 51865, "n_audio_ctx": 1500, "n_text_ctx": 448}
    for part in ("audio", "text"):
        dims |= {f"n_{part}_state": 384, f"n_{part}_head": 6, f"n_{part}_layer": 4}
    torch.save({"dims": dims, "model_state_dict": weights}, file)


@pytest.mark.parametrize("offline", [False, True])
def test_a_file_of_openai_whisper_is_the_same_model(tmp_path, monkeypatch, offline):
    expected = tiny_engine().checkpoint
    save_as_openai_whisper(tmp_path / "tuned.pt")
    if offline or "WHISPER_TRT_MODELS" in os.environ:
        for description in tiny_folder().glob("*.json"):
            shutil.copy(description, tmp_path)
        monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    found = load_checkpoint(tmp_path / "tuned.pt")
    for name in ("weights_hash", "dimensions", "alignment_heads", "english_only"):
        assert getattr(found, name) == getattr(expected, name)
    assert found.tokenizer.suppressed == expected.tokenizer.suppressed


@pytest.mark.parametrize(("saved", "cause"), [({"weight": torch.ones(1)}, "dims"), (shutil.copy, "other than weights")])
def test_another_kind_of_pt_file_is_refused(tmp_path, saved, cause):
    torch.save(saved, tmp_path / "other.pt")
    with pytest.raises(StartupError, match=cause):
        load_checkpoint(tmp_path / "other.pt")


def test_special_tokens_may_be_in_the_tokenizers_config(folder):
    expected, added = load_checkpoint(folder).tokenizer, json.loads((folder / "added_tokens.json").read_text())
    (folder / "added_tokens.json").unlink()
    by_number = {number: {"content": token} for token, number in added.items()}
    (folder / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": by_number}))
    found = load_checkpoint(folder).tokenizer
    assert (found.languages, found.first_timestamp) == (expected.languages, expected.first_timestamp)


def test_a_distilled_model_is_english_only_and_keeps_its_language_token(tmp_path, audio):
    save_random_checkpoint(tmp_path / "distil-large-v3")
    shutil.copytree(tmp_path / "distil-large-v3", tmp_path / "teacher")
    distilled, teacher = (Engine(load_checkpoint(tmp_path / name)) for name in ("distil-large-v3", "teacher"))
    assert distilled.checkpoint.english_only and not teacher.checkpoint.english_only
    assert distilled.decode(audio, max_tokens=4) == teacher.decode(audio, max_tokens=4)
    with pytest.raises(OptionError, match="does not know the language 'de'"):
        distilled.decode(audio, language="de")


def test_the_hash_follows_the_weights_and_not_their_files(tmp_path, folder):
    save_random_checkpoint(tmp_path / "sharded", shard_size="100KB")
    original, changed = load_checkpoint(folder), load_checkpoint(folder)
    changed.weights["decoder.layer_norm.bias"] = original.weights["decoder.layer_norm.bias"] + 1e-3
    assert load_checkpoint(tmp_path / "sharded").weights_hash == original.weights_hash != changed.weights_hash


def test_alignment_heads_come_from_the_checkpoint():
    named = tiny_oracle().model.generation_config.alignment_heads
    assert tiny_engine().checkpoint.alignment_heads == tuple(sorted(map(tuple, named)))


@pytest.mark.parametrize("named", [None, [[25, 6]]], ids=["none", "its teacher's"])
def test_without_usable_alignment_heads_the_later_layers_serve(folder, named):
    edit_json(folder / "generation_config.json", alignment_heads=named)
    assert load_checkpoint(folder).alignment_heads == ((1, 0), (1, 1))


def remove(name):
    return lambda folder: (folder / name).unlink()


def overwrite(name, content):
    return lambda folder: (folder / name).write_bytes(content)


def configure(**changes):
    return lambda folder: edit_json(folder / "config.json", **changes)


def cut_weights_short(folder):
    (folder / "model.safetensors").write_bytes((folder / "model.safetensors").read_bytes()[:-1000])


def leave_pickled(content):
    def damage(folder):
        (folder / "model.safetensors").unlink()
        (folder / "pytorch_model.bin").write_bytes(content)

    return damage


def drop_one_weight(folder):
    weights = load_file(folder / "model.safetensors")
    del weights["model.decoder.layers.1.fc1.bias"]
    save_file(weights, folder / "smaller")
    shutil.move(folder / "smaller", folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (remove("config.json"), "config.json"),
        (overwrite("config.json", b'{"model_type": "whis'), "config.json"),
        (overwrite("config.json", b"[]"), "config.json"),
        (overwrite("generation_config.json", b""), "generation_config.json"),
        (configure(model_type="bert"), "not describe a Whisper model"),
        (configure(d_model=None), "d_model"),
        (configure(d_model=64), "config.json.*does not fit"),
        (configure(num_mel_bins=128), "config.json.*does not fit"),
        (configure(vocab_size=51865), "config.json.*does not fit"),
        (configure(decoder_layers=1), "config.json.*does not fit"),
        (configure(activation_function="relu"), "relu"),
        (remove("vocab.json"), "tokenizer.json"),
        (overwrite("added_tokens.json", b"{}"), "special tokens.*tokenizer.json"),
        (lambda folder: edit_json(folder / "added_tokens.json", **{"<|notimestamps|>": 50363}), "tokenizer"),
        (configure(suppress_tokens=[50257]), "outside its vocabulary"),
        (remove("model.safetensors"), "no weights"),
        (cut_weights_short, "model.safetensors"),
        (overwrite("model.safetensors", b"version https://git-lfs.github.com/spec/v1\n"), "model.safetensors"),
        (leave_pickled(b""), "pytorch_model.bin"),
        (leave_pickled(b"not a pickle"), "pytorch_model.bin"),
        (lambda folder: (folder / "model.safetensors").rename(folder / "model.bin"), "CTranslate2.*converted from"),
        (overwrite("config.json", b'{"lang_ids": [50259], "suppress_ids": []}'), "CTranslate2.*converted from"),
        (drop_one_weight, "decoder.layers.1.fc1.bias"),
    ],
)
def test_a_bad_checkpoint_is_refused_at_start_up_naming_the_folder_and_the_cause(folder, damage, cause):
    damage(folder)
    with pytest.raises(StartupError, match=cause) as refusal:
        Engine(load_checkpoint(folder))
    assert str(folder) in str(refusal.value)
    assert "\n" not in str(refusal.value)
