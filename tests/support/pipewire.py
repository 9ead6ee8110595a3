"""A private PipeWire server, whose default source is a null sink's monitor."""

import os
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
import soundfile

from support.sounds import RATE

requires_pipewire = pytest.mark.skipif(
    not all(map(shutil.which, ("dbus-run-session", "pipewire", "wireplumber"))),
    reason="needs dbus, pipewire, pipewire-alsa and wireplumber",
)

SESSION_SCRIPT = """
pipewire &
until pw-cli info 0 >/dev/null 2>&1; do sleep 0.2; done
wireplumber &
pipewire -c pipewire-pulse.conf &
pw-cli create-node adapter "{ factory.name=support.null-audio-sink node.name=room media.class=Audio/Sink
                              audio.position=[$POSITIONS] object.linger=true }" >/dev/null
until pw-metadata 0 default.audio.source | grep -q room; do sleep 0.2; done
echo ready
while pw-play --channel-map "$POSITIONS" source.wav; do :; done
"""


@contextmanager
def run_session(directory, audio, positions="FL,FR"):
    """Start PipeWire with a source that plays `audio`, and yield its clients' environment."""
    soundfile.write(directory / "source.wav", audio, RATE)
    environment = os.environ | {"POSITIONS": positions, "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={directory}/none"}
    environment |= dict.fromkeys(("HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME"), str(directory))
    command = ["dbus-run-session", "sh", "-c", SESSION_SCRIPT]
    with subprocess.Popen(command, cwd=directory, env=environment, stdout=subprocess.PIPE, process_group=0) as session:
        try:
            assert session.stdout.readline() == b"ready\n"
            yield environment
        finally:
            os.killpg(session.pid, signal.SIGKILL)
