"""The key file, the command that edits it, and how a server follows it."""

import hashlib
import os
import stat
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.server.access.support import status
from tests.server.running import running, wait_until
from whisper_trt.cli import main
from whisper_trt.errors import OptionError
from whisper_trt.server.access.editing import add_key, remove_key
from whisper_trt.server.access.key_file import parse_keys, read_keys
from whisper_trt.server.access.keyring import Keyring
from whisper_trt.server.access.keys import Key
from whisper_trt.server.settings import ServerSettings

STORED = Path(__file__).with_name("keys_version_1.toml")
TEXT = STORED.read_text(encoding="utf-8")
SUPPORT_KEY = "wtk_09aa36c1dd428e8be843e471feb698da8ce0df7292b91f3e"
SUPPORT_LINE = next(line for line in TEXT.splitlines(keepends=True) if line.startswith("support"))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "keys.toml"


def names(path):
    return [key.name for key in read_keys(path)]


def test_a_file_of_version_1_still_knows_its_keys():
    support, zoe, prometheus = read_keys(STORED)
    assert (support.name, support.max_streams, support.max_files, support.metrics_only) == ("support", 20, 4, False)
    assert (zoe.name, zoe.max_streams, prometheus.metrics_only) == ("zoë@example.com", None, True)
    assert support.sha256 == hashlib.sha256(SUPPORT_KEY.encode()).hexdigest()
    assert support.id == Key.of("support", SUPPORT_KEY).id


def test_the_command_prints_a_key_once_and_lists_and_removes_it(path, capsys):
    def keys(*arguments):
        return main(["keys", *arguments, "--file", str(path)]), *capsys.readouterr()

    code, printed, _ = keys("add", "sales", "--max-streams", "3")
    assert code == 0 and read_keys(path)[0].id == Key.of("sales", printed.strip()).id
    assert printed.strip().removeprefix("wtk_") not in path.read_text()
    keys("add", "watch", "--metrics-only")
    listed = [line.split() for line in keys("list")[1].splitlines()[1:]]
    assert listed == [["sales", "3", "-", "all"], ["watch", "-", "-", "metrics-only"]]
    before = path.read_bytes()
    for arguments, cause in (
        (["add", "sales"], "already a key named sales"),
        (["add", "two words"], "A name is"),
        (["add", "api-key"], "A name cannot be"),
        (["add", "x", "--max-files", "0"], "from 1 to"),
        (["add", "x", "--max-files", "1", "--metrics-only"], "no streams or files"),
        (["remove", "nobody"], "no key named 'nobody'"),
    ):
        code, printed, error = keys(*arguments)
        assert (code, printed, path.read_bytes()) == (2, "", before) and cause in error
    assert keys("remove", "sales")[0] == keys("remove", "watch")[0] == 0 and names(path) == []


@pytest.mark.parametrize(
    ("encoding", "newline"),
    [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r"), ("cp1252", "\r\n")],
)
def test_an_edit_keeps_comments_the_mode_and_a_link(path, encoding, newline):
    text = TEXT.replace('"zoë@example.com"', "# Für die Küche, später\nzoe").replace("\n", newline)
    (target := path.with_name("target")).write_bytes(text.encode(encoding))
    target.chmod(0o640)
    path.symlink_to(target)
    add_key(path, "new")
    remove_key(path, "support")
    assert names(path) == ["zoe", "prometheus", "new"]
    assert (b"\r" in target.read_bytes()) == ("\r" in newline)
    assert path.is_symlink() and stat.S_IMODE(target.stat().st_mode) == 0o640
    assert "# Für die Küche, später" in target.read_text("utf-8" if encoding == "cp1252" else encoding)


@pytest.mark.parametrize("output", ["", ">/dev/full", ">&-"], ids=["broken pipe", "full disk", "closed"])
def test_a_key_that_cannot_be_printed_is_not_kept(path, output):
    add_key(path, "first")
    reading, writing = os.pipe()
    os.close(reading)
    command = ["sh", "-c", f'"$0" -m whisper_trt keys add second --file "$1" {output}', sys.executable, path]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert (done.returncode, names(path)) == (1, ["first"])
    assert done.stderr.startswith("whisper-trt: No key was added") and done.stderr.count("\n") == 1


def test_keys_that_are_added_at_once_are_all_kept(path):
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda number: add_key(path, f"team-{number}"), range(8)))
    assert len(names(path)) == 8


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must start with `version = 1`"),
        (TEXT.replace("version = 1", "version = true"), "must start with"),
        (TEXT.replace("version = 1", "version = 2"), "has version 2"),
        (TEXT.replace("max_streams", "max_stream"), "support has the unknown field 'max_stream'"),
        (TEXT.replace("[keys]", "[key]"), "unknown field 'key'"),
        (TEXT.replace("= 20", '= "20"'), "max_streams of support"),
        (TEXT.replace("= true", '= "false"'), "metrics_only of prometheus"),
        (TEXT + SUPPORT_LINE, "line 8"),
        (TEXT + SUPPORT_LINE.replace("support", "twin"), "support and twin are the same key"),
        (TEXT + f'pasted = {{sha256 = "{SUPPORT_KEY}"}}', "pasted needs a sha256"),
        (TEXT + f"pasted = {{{SUPPORT_KEY} = 1}}", "unknown field 'wtk_...'"),
        (TEXT + "deep = " + "[" * 5000, "In the key file"),
        (TEXT + "#" * 2**20, "larger than the limit"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_file_that_is_not_understood_is_refused_and_left_alone(path, text, cause):
    path.write_text(text, encoding="utf-8")
    with pytest.raises(OptionError) as refused:
        read_keys(path)
    assert cause in str(refused.value) and str(path) in str(refused.value) and SUPPORT_KEY not in str(refused.value)
    if text:
        with pytest.raises(OptionError):
            add_key(path, "new")
        assert path.read_text(encoding="utf-8") == text


def test_a_file_that_is_cut_short_anywhere_widens_no_key():
    data, whole, parsed = STORED.read_bytes(), set(read_keys(STORED)), 0
    for length in range(len(data)):
        try:
            keys = parse_keys(data[:length])
        except ValueError:
            continue
        parsed += 1
        assert set(keys) <= whole
    assert parsed >= 3


def test_serve_refuses_a_missing_file_and_a_named_key_as_its_api_key(path, capsys):
    assert main(["serve", "--keys", str(path)]) == 2 and "No such file" in capsys.readouterr().err
    with pytest.raises(OptionError, match="outlive its removal"):
        ServerSettings(keys=STORED, api_key=SUPPORT_KEY)


def test_the_last_good_file_stays_in_force(model, path, caplog):
    first = add_key(path, "first")
    with running(model, keys=path, api_key="beside") as server:
        second = add_key(path, "second")
        assert [status(server, key) for key in (second, first, "beside", "wrong")] == [200, 200, 200, 401]
        for damage, cause in ((lambda: path.write_text(""), "version = 1"), (path.unlink, "No such file")):
            damage()
            assert [status(server, key) for key in ("wrong", first, second)] == [401, 200, 200]
            wait_until(lambda cause=cause: cause in caplog.text)
        assert caplog.text.count("The last good keys stay in force") == 2
        path.write_text("version = 1\n")
        wait_until(lambda: status(server, first) == 401)
        assert status(server, "beside") == 200 and server.service.keyring.problem is None
    with running(model, keys=path) as server:
        assert [status(server, key) for key in (first, "anonymous", "x")] == [401] * 3


def test_a_swap_of_links_as_kubernetes_makes_is_seen(tmp_path, path):
    secrets, done = [add_key(tmp_path / folder / "keys.toml", "team") for folder in "ab"], []
    os.utime(tmp_path / "b/keys.toml", ns=((written := (tmp_path / "a/keys.toml").stat().st_mtime_ns), written))
    (tmp_path / "..data").symlink_to("a")
    path.symlink_to("..data/keys.toml")
    keyring = Keyring(None, ServerSettings(keys=path).keys, lambda: bool(done))
    (tmp_path / "..next").symlink_to("b")
    (tmp_path / "..next").replace(tmp_path / "..data")
    wait_until(lambda: keyring.with_secret(secrets[1]))
    done.append(True)
    assert not keyring.with_secret(secrets[0])


def test_a_file_that_is_seen_half_written_drops_no_key(path, monkeypatch):
    path.write_bytes(whole := STORED.read_bytes())
    readings, in_force = [whole[: whole.index(b"support")], whole, whole], []

    def read(wanted):
        if wanted != path:  # For a keyring of an earlier test.
            return wanted.read_bytes()
        in_force.append(len(keyring.named))
        return readings.pop(0)

    monkeypatch.setattr("whisper_trt.server.access.keyring.read_bytes", read)
    keyring = Keyring(None, path, lambda: time.sleep(0.05) or not readings)
    wait_until(lambda: not readings)
    assert in_force == [3, 3, 3]
