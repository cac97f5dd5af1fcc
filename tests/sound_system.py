"""A private PulseAudio with one virtual device."""

import ctypes.util
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.server.running import wait_until


@contextmanager
def virtual_sound_system():
    """The environment of a machine whose only sound device is the virtual one."""
    plugin = any(Path("/usr").glob("lib*/**/alsa-lib/libasound_module_pcm_pulse.so"))
    if not (shutil.which("pulseaudio") and shutil.which("paplay") and plugin and ctypes.util.find_library("portaudio")):
        pytest.skip("needs PortAudio, PulseAudio with its tools, and ALSA's pulse plugin")
    with tempfile.TemporaryDirectory() as home:  # A socket's path must be short.
        Path(home, "alsa.conf").write_text('pcm.virtual { type pulse; device "room.monitor" }\npcm.default "virtual"\n')
        private = dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "PULSE_RUNTIME_PATH"), home)
        environment = os.environ | private
        environment |= {"PULSE_SERVER": f"unix:{home}/socket", "ALSA_CONFIG_PATH": f"{home}/alsa.conf"}
        daemon = [
            *("pulseaudio", "-n", "--daemonize=no", "--exit-idle-time=-1", "--realtime=no", "--high-priority=no"),
            *("-L", "module-null-sink sink_name=room rate=48000 norewinds=1"),
            *("-L", f"module-native-protocol-unix socket={home}/socket auth-anonymous=1"),
        ]
        no_bus = dict.fromkeys(("DBUS_SESSION_BUS_ADDRESS", "DBUS_SYSTEM_BUS_ADDRESS"), f"unix:path={home}/no-bus")
        with subprocess.Popen(daemon, env=environment | no_bus, stderr=subprocess.DEVNULL) as process:
            try:
                wait_until(Path(home, "socket").exists)
                yield environment
            finally:
                process.terminate()
