"""How the streams that a server holds grow with its engines. A simulation: each sleeps for a fixed time a window."""

import numpy as np

from benchmarks.scripted import scripted_server
from benchmarks.setting import Figures, Setting
from tests.scripted import WORD_SECONDS, speech
from whisper_trt.audio.samples import SAMPLE_RATE
from whisper_trt.clients.bench.load import Clip, run_load
from whisper_trt.clients.bench.scoring import score

_WINDOW_SECONDS = 0.05  # Slow enough that two busy cores can feed four engines.
_FRONT_ENDS = 2
_CLIPS = 64


def measure(setting: Setting) -> Figures:
    """Bisects on the count that holds by `whisper-trt bench`'s limits, with every word right."""
    clips, figures = [_clip(seed, setting.seconds) for seed in range(_CLIPS)], Figures()
    for engines in (1, 2, 4):
        flags = [f"--device={','.join(['cpu'] * engines)}", f"--front-ends={_FRONT_ENDS}", "--max-clients=1000"]
        with scripted_server(setting.work / "engines", *flags, SCRIPTED_WINDOW_SECONDS=str(_WINDOW_SECONDS)) as server:
            server.wait_until_whole(_FRONT_ENDS)
            held, too_many, tried = 0, round(engines / _WINDOW_SECONDS), []  # Lag needs over a window a second.
            while too_many - held > 1:
                count = (held + too_many) // 2
                report = score(run_load(server.ws_url, clips, count, 0))
                held, too_many = (held, count) if report.failures(0) else (count, too_many)
                tried.append(f"{count}: {', '.join(report.failures(0)) or f'lag {report.lag_p95:.2f} s'}")
        alone = figures["1"]["held"] if figures else held
        figures[str(engines)] = {"held": held, "times one engine": held / max(alone, 1), "tried": tried}
    return figures


def _clip(seed: int, seconds: float) -> Clip:
    """Sentences of 8 to 15 words, with a second between them."""
    generator, parts, spans, texts, start = np.random.default_rng(seed), [], [], [], 0.0
    while start < seconds:
        audio, text = speech(words := int(generator.integers(8, 16)), seed=int(generator.integers(10**6)))
        parts += [audio, np.zeros(SAMPLE_RATE, np.float32)]
        spans.append((start, start + words * WORD_SECONDS))
        texts.append(text)
        start = spans[-1][1] + 1
    return Clip(np.concatenate(parts), spans, " ".join(texts))
