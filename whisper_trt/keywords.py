"""Keywords from scripts that were written for faster-whisper or openai-whisper."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from whisper_trt.errors import OptionError
from whisper_trt.known_speakers import read_samples
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.schema import options_of

_FIXED = "The value that Whisper was published with is always used."
_LACKING = "There is nothing like it. Leave it out."
_USUAL_TEMPERATURES = (0, 0.2, 0.4, 0.6, 0.8, 1)

# For each: the values, beside None, that ask for what happens anyway, and what to do in place of any other.
_FOREIGN: dict[type, dict[str, tuple[tuple[object, ...], str]]] = {
    TranscriptionOptions: {
        "vad_filter": ((True,), "Use vad_threshold=0, which takes every sound for speech."),
        "vad_parameters": (({},), "Use vad_threshold."),
        "condition_on_previous_text": ((False,), "Windows are decoded apart. Use initial_prompt or hotwords."),
        "carry_initial_prompt": ((True,), "initial_prompt applies to every window. Leave this out."),
        "multilingual": ((True,), "Give language to fix one."),
        "without_timestamps": ((False,), "Use the transcript's text, which has no times."),
        "batch_size": ((), "Give max_batch_size to Transcriber."),
        "fp16": ((True, False), "Give precision to Transcriber."),
        "verbose": ((False,), "Print the transcript's segments."),
        "log_progress": ((False,), "`whisper-trt transcribe` shows progress."),
        "prefix": ((), "Use initial_prompt."),
        "prompt": ((), "Use initial_prompt."),
        "clip_timestamps": (("0", [0]), "Pass a slice of the samples."),
        **dict.fromkeys(("diarize", "enable_diarization"), ((False,), "Use speakers=True.")),
        **dict.fromkeys(("num_speakers", "min_speakers"), ((), "Voices are counted. max_speakers sets a limit.")),
        **dict.fromkeys(("known_speaker_names", "known_speaker_references"), ((), "Use known_speakers={name: file}.")),
        "best_of": ((), "Use beam_size."),
        "chunk_length": ((30,), _FIXED),
        "suppress_blank": ((True,), _FIXED),
        "suppress_tokens": (("-1", [-1]), _FIXED),
        "compression_ratio_threshold": ((2.4,), _FIXED),
        "log_prob_threshold": ((-1,), _FIXED),
        "logprob_threshold": ((-1,), _FIXED),
        "repetition_penalty": ((1,), "Loops are found and retried without it. Leave it out."),
        "no_repeat_ngram_size": ((0,), "Loops are found and retried without it. Leave it out."),
        "hallucination_silence_threshold": ((), "Text over silence is always dropped. Leave it out."),
        "language_detection_threshold": ((), "Give language to fix one, or a list to choose from."),
        "language_detection_segments": ((), "The language is followed through the whole file. Leave it out."),
        **dict.fromkeys(("max_new_tokens", "max_initial_timestamp", "prompt_reset_on_temperature"), ((), _LACKING)),
        **dict.fromkeys(("prepend_punctuations", "append_punctuations"), ((), _LACKING)),
    },
    EngineOptions: {
        "compute_type": (
            ("default", "auto", "float16"),
            "Use precision: float16 or fp8 on a GPU, float16 or float32 on a CPU.",
        ),
        "device_index": ((0,), 'Use device="cuda:N".'),
        "cpu_threads": ((0,), "Set OMP_NUM_THREADS."),
        "num_workers": ((1,), "Calls from several threads already share batches. Leave it out."),
        "download_root": ((), "Set HF_HOME, or give the model's folder."),
        "local_files_only": ((False,), "Set HF_HUB_OFFLINE=1."),
        "in_memory": ((False,), _LACKING),
        "revision": ((), "Give the model as NAME@REVISION."),
    },
}


def own_keywords(given: Mapping[str, Any], schema: type, *more: type) -> dict[str, Any]:
    """Those that the schemas have. The rest are dropped if they change nothing, and are refused otherwise."""
    known, foreign = options_of(schema, *more), _FOREIGN[schema]
    for name, value in given.items():
        if name in foreign and value not in (None, *foreign[name][0]):
            raise OptionError(f"{name}={repr(value)[:60]} cannot be used. {foreign[name][1]}", name)
        if name not in foreign and name not in known:
            close = get_close_matches(name, known, 1)
            advice = f"Did you mean {close[0]}?" if close else f"There are: {', '.join(known)}."
            raise OptionError(f"There is no option {name!r}. {advice}", name)
    own = {name: value for name, value in given.items() if name in known}
    if isinstance(steps := own.get("temperature"), list | tuple):
        if tuple(steps) != _USUAL_TEMPERATURES:
            raise OptionError("temperature must be one number. Retries do not raise it.", "temperature")
        del own["temperature"]
    if own.get("known_speakers") is not None:
        own["known_speakers"] = read_samples(own["known_speakers"])
    return own
