"""Runs of `tragus doctor`, on files and on the simulated card."""

import os
import re
import subprocess

import soundfile

from support.harness import TRAGUS, encode_samples
from support.sounds import RATE


def write_clips(directory, clips):
    """Save each clip under its name, and return the options that give them to `doctor`."""
    options = []
    for name, audio in clips.items():
        soundfile.write(directory / f"{name}.wav", audio.clip(-1, 1), RATE)
        options += ["--clip", name, directory / f"{name}.wav"]
    return options


def run_doctor_on_card(fake_card, audio_by_prompt, *options):
    """Play each clip once `doctor` has printed its prompt, and return the exit status and the report."""
    arguments = TRAGUS, "doctor", "--device", "fake", "--seconds", "2", *map(str, options)
    pty_master, pty_slave = os.openpty()
    pipes = {"stdin": pty_slave, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(arguments, env=fake_card.environment, text=True, **pipes) as doctor:
        for prompt, audio in audio_by_prompt.items():
            assert any(prompt in line for line in doctor.stderr)
            (fake_card.directory / "audio").write_bytes(encode_samples(audio, "S16_LE"))
            os.write(pty_master, b"\n")
        output, _ = doctor.communicate()
    os.close(pty_master)
    os.close(pty_slave)
    return doctor.returncode, output


def parse_problems(output):
    return re.findall(r"^Problem: (.*)", output, re.MULTILINE)
