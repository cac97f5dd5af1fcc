"""What transformers computes, for the tests to compare with."""

from functools import cache

import torch
from transformers import AutoTokenizer, WhisperFeatureExtractor, WhisperForConditionalGeneration

from tests.support import model_path
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.model.hub import find_checkpoint


@cache
def tiny_folder():
    return find_checkpoint(model_path("tiny"))


def load_tiny_model():
    return WhisperForConditionalGeneration.from_pretrained(tiny_folder(), dtype=torch.float32).eval()


@cache
def tiny_oracle():
    return Oracle(load_tiny_model())


@cache
def oracle_tokenizer():
    return AutoTokenizer.from_pretrained(tiny_folder())


def oracle_log_mel(audio, bins):
    """[1, bins, 3000]."""
    return WhisperFeatureExtractor(bins)(audio, sampling_rate=SAMPLE_RATE, return_tensors="pt").input_features


class Oracle:
    def __init__(self, model):
        self.model = model
        self._encoded = {}

    @torch.no_grad()
    def encode(self, audio):
        """Each clip is encoded once: it is the slow part."""
        key = audio.tobytes()
        if key not in self._encoded:
            mel = oracle_log_mel(audio, self.model.config.num_mel_bins)
            if self.model.config.d_model <= 512 and len(audio) <= 12 * SAMPLE_RATE:  # As openai-whisper pads it.
                mel[..., -(-len(audio) // 160) :] = 0
            self._encoded[key] = self.model.get_encoder()(mel)
        return self._encoded[key]

    @torch.no_grad()
    def logits(self, audio, tokens):
        """After each of the tokens: [tokens, vocabulary]."""
        return self.model(encoder_outputs=self.encode(audio), decoder_input_ids=torch.tensor([tokens])).logits[0]

    def greedy(self, audio, language="en", task="transcribe", timestamps=True, context=()):
        """The tokens that `generate` writes after the prompt, without <|endoftext|>."""
        config = self.model.generation_config
        sequence = self.model.generate(
            encoder_outputs=self.encode(audio),
            language=language,
            task=task,
            return_timestamps=timestamps,
            prompt_ids=torch.tensor([config.prev_sot_token_id, *context]) if context else None,
            force_unique_generate_call=True,
        )[0].tolist()
        assert sequence[-1] == config.eos_token_id
        return tuple(sequence[sequence.index(config.task_to_id[task]) + (1 if timestamps else 2) : -1])
