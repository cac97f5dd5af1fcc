import pytest

from whisper_trt.model.names import ModelNames

NAMES = ModelNames({"turbo": (), "big": ("large-v3@abc",), "plain": ("turbo",), "/data/Tuned": (), "Small": ("base",)})


@pytest.mark.parametrize(
    ("asked", "found"),
    [
        *((name, "turbo") for name in ("turbo", "large-v3-turbo", "openai/whisper-large-v3-turbo", "TURBO")),
        *((name, "big") for name in ("big", "large", "large-v3", "openai/whisper-large-v3@abc")),
        ("plain", "plain"),
        ("/data/Tuned", "/data/Tuned"),
        ("openai/whisper-base", "Small"),
        *((name, None) for name in (None, "", "large-v2", "large-v3@other", "base.en", "Tuned")),
    ],
)
def test_names_that_mean_one_checkpoint_find_it(asked, found):
    assert NAMES.find(asked) == found
