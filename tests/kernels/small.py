"""A model small enough for Triton's interpreter, with a vocabulary laid out like Whisper's."""

from types import SimpleNamespace

from whisper_trt.kernels.state import Vocabulary
from whisper_trt.model.checkpoint import Dimensions

END = 2100
FIRST_TIMESTAMP = END + 12
DIMENSIONS = Dimensions(
    mel_bins=80,
    width=128,
    encoder_layers=1,
    encoder_heads=2,
    decoder_layers=1,
    decoder_heads=2,
    audio_positions=100,
    text_positions=448,
    vocabulary=FIRST_TIMESTAMP + 1501,
)


def small_vocabulary(device):
    tokenizer = SimpleNamespace(
        end=END,
        no_speech=END + 10,
        first_timestamp=FIRST_TIMESTAMP,
        latest_first_timestamp=FIRST_TIMESTAMP + 50,
        languages={"en": END + 2, "de": END + 3, "ja": END + 4},
        continuing_words=range(0, END, 2),
        scripts=[1 << token % 3 for token in range(END)],
        suppressed=(7, *range(END + 1, FIRST_TIMESTAMP)),
        suppressed_at_first=(146, END),
    )
    return Vocabulary.of(tokenizer, DIMENSIONS.vocabulary, device)
