"""The flags that the client commands share: which server to use, how to transcribe, and what to write."""

import argparse
from pathlib import Path
from typing import Any

from whisper_trt.clients.endpoint import DEFAULT_URL, KEY_VARIABLE
from whisper_trt.errors import OptionError
from whisper_trt.flags import given_fields
from whisper_trt.formats.saving import prepare_folder
from whisper_trt.formats.writers import FORMATS
from whisper_trt.options import MAX_BEAM_SIZE, TASKS, CueLayout, TranscriptionOptions
from whisper_trt.vocabulary import merged_terms, read_replacements, read_terms


def add_connection_arguments(parser: argparse.ArgumentParser, default_url: str | None = DEFAULT_URL) -> None:
    add = parser.add_argument_group("server").add_argument
    default = default_url or "no server; load the model in this process"
    add("--url", default=default_url, help=f"a ws, wss, http or https address (default: {default})")
    add("--api-key", metavar="KEY", help=f"the server's key (default: ${KEY_VARIABLE})")
    if default_url:  # A command that can do without a server has the engine's --model, which serves for both.
        add("--model", metavar="NAME", help="one that the server has loaded (default: the server's default)")


def add_transcription_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("transcription").add_argument
    add("--language", help="such as en, zh-TW or English, or a choice such as en,de (default: detect it)")
    add("--task", choices=TASKS, help="translate gives English text (default: transcribe)")
    add("--beam-size", type=int, metavar="N", help=f"1 to {MAX_BEAM_SIZE} (default: 5, or the server's)")
    add("--initial-prompt", metavar="TEXT", help="text to treat as coming before the audio; it sets style and spelling")
    add("--hotwords", action="append", metavar="TEXT", help="terms to listen for, with commas between them; repeatable")
    add("--hotwords-file", action="append", default=[], metavar="FILE", help="more terms, one on each line")
    add("--replace", action="append", metavar="FROM=TO", help="write TO wherever the words FROM are heard; repeatable")
    add("--replace-file", action="append", default=[], metavar="FILE", help="more replacements, one on each line")
    add("--word-timestamps", action="store_true", default=None, help="give each word's time and probability")
    add("--speakers", action="store_true", default=None, help="tell voices apart, and label the text with who spoke")
    add("--max-speakers", type=int, metavar="N", help="with --speakers, the most voices to find in a channel")


def add_track_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--track", type=int, metavar="N", help="the audio track, from 1 (default: the file's default)")


def add_split_argument(parser: argparse.ArgumentParser) -> None:
    meaning = "transcribe each channel apart, as a speaker of its own (default: mix them)"
    parser.add_argument("--split-channels", action="store_true", default=None, help=meaning)


def transcription_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keyword arguments for `TranscriptionOptions` that the user gave. Call it once: a file may be a pipe."""
    given = given_fields(arguments, TranscriptionOptions)
    if lists := [*map(read_terms, arguments.hotwords_file), *given.get("hotwords", ())]:
        # A lone string stays one, since WhisperLive's own server takes no list.
        given["hotwords"] = lists[0] if len(lists) == 1 else merged_terms(*lists)
    if arguments.replace_file:
        pairs = [pair for path in arguments.replace_file for pair in read_replacements(path)]
        given["replace"] = [*pairs, *given.get("replace", ())]
    return given


def add_live_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("finished lines").add_argument
    meaning = "finish a line at a sentence's end, not at each pause (default: yes, unless --pause-seconds is given)"
    add("--whole-sentences", action=argparse.BooleanOptionalAction, help=meaning)
    add("--pause-seconds", type=float, metavar="S", help="the silence that counts as a pause, 0 to 10 (default: 0.5)")


def live_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """`transcription_options`, and those that only a stream has."""
    pause = {} if arguments.pause_seconds is None else {"pause_seconds": arguments.pause_seconds}
    whole = not pause if arguments.whole_sentences is None else arguments.whole_sentences
    options = transcription_options(arguments) | pause | {"whole_sentences": whole}
    if whole and arguments.output and arguments.output.suffix.lower() in (".srt", ".vtt"):
        options["word_timestamps"] = True  # A sentence may have pauses in it, which its cues must follow.
    return options


def add_cue_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("subtitles").add_argument
    for name, meaning in (("max_line_width", "columns in a line"), ("max_line_count", "lines in a cue")):
        described = f"{meaning} (default: {getattr(CueLayout, name)})"
        add("--" + name.replace("_", "-"), f"--{name}", type=int, metavar="N", help=described)


def cue_layout(arguments: argparse.Namespace) -> CueLayout:
    return CueLayout(**given_fields(arguments, CueLayout))


def add_output_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, metavar="FILE", help=f"save the text, as {extensions(FORMATS)}")
    add_cue_arguments(parser)


def check_destination(flag: str, path: Path | None, formats: tuple[str, ...] = FORMATS) -> None:
    if path is None:
        return
    if path.suffix[1:].lower() not in formats or path.is_dir():
        raise OptionError(f"{flag} must name a file that ends in {extensions(formats)}, not {str(path)!r}.")
    prepare_folder(path.parent)


def extensions(formats: tuple[str, ...]) -> str:
    return ", ".join(f".{name}" for name in formats[:-1]) + f" or .{formats[-1]}"
