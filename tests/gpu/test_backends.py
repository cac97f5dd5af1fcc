"""Real whisper-base weights on each back end."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from benchmarks.speech import chapters, word_error_rate
from tests.engine.harness import request
from tests.server.running import running
from tests.support import SPEECH, model_path, needs_speech, recordings, sample, wer
from whisper_trt.audio.files.decoding import read_audio
from whisper_trt.cli import main
from whisper_trt.clients.bench.load import Clip, run_streams
from whisper_trt.engine.backends.tensorrt.backend import TensorRTEncoder
from whisper_trt.engine.load import gpu
from whisper_trt.engine.load.selection import only
from whisper_trt.errors import StartupError
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.transcriber import load_model
from whisper_trt.transcription.recognizer import Recognizer

pytestmark = pytest.mark.gpu

BACKENDS = ["tensorrt", "torch"]


def loaded(**options):
    return closing(load_model(EngineOptions(model=model_path("base"), **options)))


def transcribe_all(model, audios, **options):
    async def run():
        recognizer = Recognizer(model)
        files = [recognizer.open_file(audio, TranscriptionOptions(language="en", **options)) for audio in audios]
        return await asyncio.gather(*(file.transcript() for file in files))

    return asyncio.run(run())


def chapters_wer(model):
    whole = chapters(SPEECH)
    transcripts = transcribe_all(model, [each.audio for each in whole])
    return word_error_rate([each.text for each in whole], [each.text for each in transcripts])


@pytest.fixture(scope="module", params=BACKENDS)
def model(request):
    with loaded(backend=request.param) as model:
        assert all(name.startswith(request.param) for name in model.engine.backends.values())
        yield model


@pytest.fixture(scope="module")
def float32_wer():
    with loaded(device="cpu") as model:
        return chapters_wer(model)


@needs_speech
def test_32_clients_each_get_their_last_words(model):
    entries = sorted(recordings("librispeech"), key=lambda entry: entry["seconds"])[-48:-16]
    audios, references = [read_audio(entry["path"]) for entry in entries], [entry["text"] for entry in entries]
    files = transcribe_all(model, audios)
    before = replace(model.engine.statistics)
    with running(model) as server:
        clips, english = [Clip(audio) for audio in audios], {"language": "en"}
        load = run_streams(server.ws_url, clips, 32, 0, handshake=english, stagger_seconds=0.5, trailing_seconds=0)
        records = asyncio.run(load)

    for record, file in zip(records, files, strict=True):
        assert record.error is None and record.completed[-1].end > file.segments[-1].end - 0.3
        assert wer(" ".join(file.text.split()[-6:]), " ".join(record.text.split()[-6:])) <= 50
    live_wer, file_wer = (word_error_rate(references, [each.text for each in side]) for side in (records, files))
    assert live_wer <= file_wer + 3
    grown = {name: value - getattr(before, name) for name, value in vars(model.engine.statistics).items()}
    print(
        f"\n{model.engine.backends}: live WER {live_wer:.2f}, file WER {file_wer:.2f}, "
        f"mean encoder batch {grown['encoded_windows'] / grown['encoder_batches']:.2f}, "
        f"mean decoder batch {grown['stepped_windows'] / grown['decoder_steps']:.2f}"
    )


@needs_speech
def test_float16_is_as_accurate_as_float32_on_a_cpu(model, float32_wer):
    found = chapters_wer(model)
    print(f"\n{model.engine.backends}: WER {found:.2f}, against {float32_wer:.2f} in float32")
    assert found == pytest.approx(float32_wer, abs=0.3)


def test_a_draft_does_not_change_a_greedy_result(model):
    audio, _ = sample("garden")
    plain = model.engine.submit(request(audio, timestamps=False)).result().hypothesis.tokens
    for draft in (plain, plain[:4], (*plain[:3], 1000, *plain[3:])):
        assert model.engine.submit(request(audio, timestamps=False, draft=draft)).result().hypothesis.tokens == plain


@pytest.mark.parametrize("backend", BACKENDS)
def test_five_requests_of_five_widths_against_a_limit_of_four(backend, tmp_path):
    if backend == "tensorrt":
        assert main(["build", "--model", model_path("base"), "--max-batch-size=4", f"--output={tmp_path}"]) == 0
    limit = {"engine_dir": tmp_path} if backend == "tensorrt" else {"backend": backend, "max_batch_size": 4}
    clips = [sample(name) for name in ("weather", "garden", "train", "garden", "weather")]
    with loaded(**limit) as model:
        assert model.engine.limits.capacity.slots == 4
        futures = [model.engine.submit(request(audio, beam_size=n)) for n, (audio, _) in enumerate(clips, start=1)]
        for future, (_, text) in zip(futures, clips, strict=True):
            assert wer(text, model.engine.checkpoint.tokenizer.decode(future.result().hypothesis.tokens)) == 0


def test_fp8_gives_the_right_words_and_their_times():
    import torch

    if torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("this GPU has no FP8")
    audio, text = sample("story")
    with loaded(backend="torch", precision="fp8") as model:
        (transcript,) = transcribe_all(model, [audio], word_timestamps=True)
    assert wer(text, transcript.text) < 2
    assert transcript.segments[-1].words[-1].end == pytest.approx(transcript.duration, abs=0.4)


def test_engines_that_return_zeros_never_serve(monkeypatch, caplog):
    run = TensorRTEncoder.run_stage
    monkeypatch.setattr(TensorRTEncoder, "run_stage", lambda *given: tuple(each.zero_() for each in run(*given)))
    with pytest.raises(StartupError, match="does not agree with torch"):
        loaded(backend="tensorrt")
    monkeypatch.setattr(gpu, "choose_backends", lambda *_: only("tensorrt"))
    audio, text = sample("garden")
    with loaded(backend="auto") as model:
        assert model.engine.backends == only("torch") and "TensorRT failed" in caplog.text
        assert wer(text, transcribe_all(model, [audio])[0].text) == 0


def test_auto_times_both_back_ends_and_transcribes(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("WHISPER_TRT_CACHE", str(tmp_path))
    audio, text = sample("garden")
    with loaded(backend="auto") as model:
        assert list(tmp_path.glob("verdicts/*.json")) and "TensorRT failed" not in caplog.text
        assert wer(text, transcribe_all(model, [audio])[0].text) == 0
