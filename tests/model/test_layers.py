"""whisper-tiny's numbers against transformers'."""

import numpy as np
import torch

from tests.engine.harness import packed, tiny_engine
from tests.model.oracle import oracle_tokenizer, tiny_oracle
from tests.support import sample


@torch.no_grad()
def test_the_encoder_matches_transformers_for_each_window_of_a_batch():
    clips, runner = [sample("weather")[0], sample("story")[0][:480_000]], tiny_engine().runner
    encoded = runner._encoder_pass.run(runner.encoder, *packed(clips), None)
    expected = torch.cat([tiny_oracle().encode(clip).last_hidden_state[0] for clip in clips])
    torch.testing.assert_close(encoded, expected, atol=2e-2, rtol=0)


def test_logits_match_transformers_at_every_position():
    audio, text = sample("weather")
    prompt = ["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"]
    words = oracle_tokenizer().encode(f" {text}", add_special_tokens=False)
    tokens = oracle_tokenizer().convert_tokens_to_ids(prompt) + np.resize(words, 443).tolist()

    expected = tiny_oracle().logits(audio, tokens)
    torch.testing.assert_close(tiny_engine().logits(audio, tokens), expected, atol=5e-3, rtol=0)
