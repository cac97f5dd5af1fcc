"""The manual's links lead somewhere, and the examples of the README and the guides run."""

import argparse
import ast
import importlib
import re
import shlex
import shutil
from contextlib import nullcontext
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

import whisper_trt
from tests.support import ROOT, sample, sample_path, wer
from whisper_trt.cli import main

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
GUIDES = ["captions", "files", "subtitles", "scripts", "voice-agents", "home-server", "service", "command-line"]
PAGES_WITH_EXAMPLES = [ROOT / "README.md", *(ROOT / f"docs/{name}.md" for name in GUIDES)]
AGENT_FRAMEWORKS = re.compile(r"^from (pipecat|livekit)", re.MULTILINE)
SPOKEN = "weather"  # Every recording that an example names is a copy of this sample.


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from headings."""
    found, parsed = set(), tokens(page)
    for index, token in enumerate(parsed):
        if token.type == "heading_open":
            title = "".join(child.content for child in parsed[index + 1].children)
            slug = re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-")
            found.add(next(name for name in (slug, *(f"{slug}-{n}" for n in range(1, 99))) if name not in found))
    return found


def links():
    """Each relative link: the file that has it, its text, and the folder from which it starts."""
    for page in PAGES:
        for child in (child for token in tokens(page) for child in token.children or ()):
            target = child.attrGet("href") or child.attrGet("src")
            if target and not urlsplit(target).scheme:
                yield page, unquote(target), page.parent
    sources = [ROOT / name for name in ("Dockerfile", "Makefile", "pyproject.toml")]
    sources += [path for name in ("whisper_trt", "benchmarks", "tests") for path in (ROOT / name).rglob("*.py")]
    sources += [path for name in ("deploy", "whisper_trt/server/page") for path in (ROOT / name).rglob("*.*")]
    for source in sources:
        for target in re.findall(r"(?<![\w/])docs/[\w-]+\.md(?:#[\w-]+)?", source.read_text()):
            yield source, target, ROOT


def test_every_link_leads_to_a_file_and_a_heading():
    headings, broken = {page: anchors(page) for page in PAGES}, []
    for source, target, folder in links():
        name, _, anchor = target.partition("#")
        path = (folder / name).resolve() if name else source
        if not path.exists() or (anchor and anchor not in (headings.get(path) or anchors(path))):
            broken.append(f"{source.relative_to(ROOT)}: {target}")
    assert not broken, "\n".join(broken)


def test_the_readme_leads_to_every_page():
    linked = {folder / target.partition("#")[0] for source, target, folder in links() if source == PAGES[0]}
    assert set(PAGES[1:]) <= linked


def blocks(language):
    for page in PAGES_WITH_EXAMPLES:
        yield from (token.content for token in tokens(page) if token.type == "fence" and token.info == language)


def commands():
    """The arguments of each `whisper-trt` that begins a line or follows a pipe, after any variables."""
    for block in blocks("sh"):
        for line in block.replace("\\\n", " ").splitlines():
            if found := re.search(r"(?:^|\| )(?:\w+=\S+ )*whisper-trt ([^|>]*)", line):
                yield shlex.split(found[1], comments=True)


def parsed(command):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    importlib.import_module(f"whisper_trt.cli.{command[0]}").add_arguments(parser)
    return parser.parse_args(command[1:])


def reads_files(command):
    """The others need a microphone, a broadcast or a machine's own ports and folders."""
    return command[0] in ("transcribe", "stream") and not re.fullmatch(r"-|\w+://.*", command[1])


@pytest.mark.parametrize("command", list(commands()), ids=" ".join)
def test_a_command_has_flags_that_exist(command):
    assert vars(parsed(command))


@pytest.mark.parametrize("code", list(filter(AGENT_FRAMEWORKS.search, blocks("python"))), ids=lambda code: code[:12])
def test_an_agents_recipe_makes_the_calls_that_its_own_test_runs(code):
    """The frameworks have an environment of their own, in which `make test-agents` runs these calls."""

    def keywords(source):
        calls = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call))
        return {(ast.unparse(call.func), keyword.arg) for call in calls for keyword in call.keywords}

    assert set() < keywords(code) <= keywords((ROOT / "tests/agents/test_recipes.py").read_text())


@pytest.fixture(scope="module")
def server(tiny_model):
    from tests.server.running import running

    with running(tiny_model) as serving:
        yield serving


@pytest.fixture
def recordings(tmp_path, monkeypatch):
    """A working folder with the recordings that the examples name. Their formats are told by their contents."""
    for name in ("samples/story.ogg", "talk.mp3", "call.wav", "recordings/talk.mp3", "films/Film.mkv"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(sample_path(SPOKEN), tmp_path / name)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("WHISPER_TRT_API_KEY", raising=False)


def spoken_words(output):
    """Without the times, numbers and speakers of subtitles and minutes."""
    return re.sub(r"^\d+$|^.* --> .*$|\*\*.*?\*\*", "", output, flags=re.MULTILINE)


@pytest.mark.slow
@pytest.mark.parametrize("command", list(filter(reads_files, commands())), ids=" ".join)
def test_a_command_gives_the_text(command, server, tiny_model, recordings, monkeypatch, capfd):
    monkeypatch.setattr("whisper_trt.cli.transcribe.load_model", lambda options: tiny_model)
    monkeypatch.setattr("whisper_trt.cli.transcribe.closing", nullcontext)  # Other tests share the model.
    here = ["--url", server.url] if parsed(command).url else []
    assert main([*command, *here]) == 0  # The last of a repeated flag wins.
    saved = "".join(path.read_text() for path in Path().rglob("*.srt"))
    assert wer(sample(SPOKEN)[1], spoken_words(saved or capfd.readouterr().out)) <= 20


@pytest.mark.slow
@pytest.mark.parametrize(
    "code", [code for code in blocks("python") if not AGENT_FRAMEWORKS.search(code)], ids=lambda code: code[:12]
)
def test_a_program_prints_the_text(code, server, tiny, recordings, monkeypatch, capsys):
    monkeypatch.setattr(whisper_trt, "Transcriber", lambda model: tiny)
    exec(re.sub(r"(localhost|127\.0\.0\.1):9090", f"127.0.0.1:{server.port}", code), {})
    assert wer(" ".join([sample(SPOKEN)[1]] * code.count("print(")), capsys.readouterr().out) <= 20
