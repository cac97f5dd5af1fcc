"""`whisper-trt transcribe`: files and folders, in this process, on a server or across a Ray cluster."""

import argparse
import asyncio
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, aclosing, closing, contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

from whisper_trt.cli.arguments import (
    add_connection_arguments,
    add_cue_arguments,
    add_transcription_arguments,
    cue_layout,
    transcription_options,
    word_times_for,
)
from whisper_trt.clients.endpoint import Endpoint, remote_options
from whisper_trt.errors import OptionError
from whisper_trt.flags import add_engine_arguments, add_flags, engine_options, given_fields
from whisper_trt.formats.writers import FORMATS
from whisper_trt.options import EngineOptions, TranscriptionOptions
from whisper_trt.processes.interpreter import share_interpreter
from whisper_trt.results import Transcript
from whisper_trt.transcriber import load_model
from whisper_trt.translation.settings import TranslatorSettings, target_language

if TYPE_CHECKING:
    from whisper_trt.clients.batch.run import TranscriptSource
    from whisper_trt.transcription.runtime import Runtime

_RETRY_SECONDS = 3600  # A batch is left to run, and a server may be full of long files, or being upgraded.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", nargs="+", metavar="INPUT", help="an audio or video file, a folder of them, or - for standard input")
    formats = f"of {', '.join(FORMATS)}, with commas between them, or all (default: txt, or srt with --beside)"
    add("--format", "--output_format", "--output-format", type=_formats, action="extend", metavar="LIST", help=formats)
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "--output-dir",
        "--output_dir",
        type=Path,
        metavar="DIR",
        help="write DIR/<stem>.<format> (default: standard output)",
    )
    where.add_argument("--beside", action="store_true", help="write <stem>.<language>.<format> beside each input")
    add("--skip-existing", action="store_true", help="leave out inputs whose output exists")
    add("--overwrite", action="store_true", help="replace outputs that exist (default: refuse to)")
    add("--ray", metavar="ADDRESS", help="spread the files over this Ray cluster, such as auto or ray://host:10001")
    translation = parser.add_argument_group("translation")
    translation.add_argument("--translate-to", metavar="LANGUAGE", help="write a translation, as <stem>.de.<format>")
    add_flags(translation, TranslatorSettings)
    add_cue_arguments(parser)
    add_connection_arguments(parser, default_url=None)
    add_transcription_arguments(parser)
    add_engine_arguments(parser, serving=False)


def run(arguments: argparse.Namespace) -> int:
    from whisper_trt.clients.batch.run import Batch
    from whisper_trt.clients.batch.translating import BatchTranslation
    from whisper_trt.clients.terminal import print_in_utf8

    _refuse_flags_without_effect(arguments)
    engine = EngineOptions(**engine_options(arguments))
    formats = list(dict.fromkeys(arguments.format or ["srt" if arguments.beside else "txt"]))
    options = TranscriptionOptions(**(given := transcription_options(arguments) | word_times_for(formats)))
    translator = TranslatorSettings(**given_fields(arguments, TranslatorSettings))
    language = None if arguments.translate_to is None else target_language(arguments.translate_to, "--translate-to")
    print_in_utf8()
    with _sigterm_as_exit(), tempfile.TemporaryDirectory(prefix="whisper-trt-") as scratch:
        batch = Batch(
            arguments.inputs,
            Path(scratch),
            formats,
            cue_layout(arguments),
            arguments.output_dir,
            beside=options if arguments.beside else None,
            translated_to=language,
            skip_existing=arguments.skip_existing,
            overwrite=arguments.overwrite,
        )
        if batch.jobs:
            terms = [term.text for term in options.terms]
            translation = BatchTranslation(translator, language, terms) if language else None
            with _source(arguments, engine, options, given) as source:
                asyncio.run(batch.run(translation.of(source) if translation else source))
    return 1 if batch.failed else 0


def _formats(text: str) -> Sequence[str]:
    names = [name.strip().lower() for name in text.split(",")]
    if unknown := [name for name in names if name not in (*FORMATS, "all")]:
        raise argparse.ArgumentTypeError(f"invalid choice: {unknown[0]!r} (choose from {', '.join(FORMATS)}, all)")
    return FORMATS if "all" in names else names


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    """So that copies of piped audio are removed on the way out, as they are after Ctrl-C."""
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _refuse_flags_without_effect(arguments: argparse.Namespace) -> None:
    if (arguments.translate_to is None) != (arguments.translator is None):
        raise OptionError("--translate-to and --translator need each other. This command calls the translator itself.")
    if arguments.translator and arguments.task == "translate":
        raise OptionError("--translate-to translates the words that were spoken, so leave out --task translate.")
    if arguments.url is None:
        if arguments.api_key:
            raise OptionError("--api-key needs --url.")
        return
    local_only = [name for name in engine_options(arguments) if name not in ("speakers", "model")]
    if unused := [*local_only, *(["ray"] if arguments.ray else [])]:
        flags = " and ".join("--" + name.replace("_", "-") for name in unused)
        raise OptionError(f"{flags} cannot be used with --url: the server runs its own models.")


@contextmanager
def _source(
    arguments: argparse.Namespace, engine: EngineOptions, options: TranscriptionOptions, given: dict[str, Any]
) -> Iterator[AbstractAsyncContextManager["TranscriptSource"]]:
    from whisper_trt.clients.uploads import Uploader

    if arguments.url is not None:
        uploader = Uploader(Endpoint(arguments.url, arguments.api_key), remote_options(given), _RETRY_SECONDS)
        yield aclosing(uploader)
    elif arguments.ray:
        from whisper_trt.cluster.batch import open_cluster

        yield open_cluster(arguments.ray, engine, options)
    else:
        with closing(load_model(engine)) as model:  # Outside the event loop, where Ctrl-C can interrupt it.
            if model.engine.device != "cpu":  # A CPU's steps are long beside any wait for the interpreter.
                share_interpreter()
            yield nullcontext(_LocalSource(model, options))


class _LocalSource:
    def __init__(self, runtime: "Runtime", options: TranscriptionOptions) -> None:
        from whisper_trt.transcription.recognizer import Recognizer  # Only now: the start-up checks come before torch.

        self._recognizer, self._options, self.concurrency = Recognizer(runtime), options, runtime.files_to_fill_batch

    async def transcribe(self, path: Path, on_progress: Callable[[float], None]) -> Transcript:
        return await self._recognizer.open_file(path, self._options).transcript(on_progress)
