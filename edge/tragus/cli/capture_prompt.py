"""Interactive capture from a sound card, with prompts on standard error."""

import sys

import numpy as np

from tragus.audio.settings import Capture
from tragus.cli.streams import print_to_stderr


def prompt_user(instruction: str) -> None:
    """Print `instruction`, and wait for Enter if standard input is a terminal."""
    print_to_stderr(instruction)
    if sys.stdin.isatty():
        print_to_stderr("Press Enter to start.")
        sys.stdin.readline()


def capture_after_prompt(
    instruction: str, settings: Capture, duration_s: float, microphone_count: int = 2
) -> tuple[np.ndarray, int]:
    """Return a Q31 (samples, microphones) clip and its sample rate."""
    from tragus.audio.clip import capture_clip  # pyalsaaudio is an extra

    prompt_user(f"{instruction} The recording takes {duration_s:g} s.")
    return capture_clip(settings, duration_s, lambda: print_to_stderr("Speak now."), microphone_count)
