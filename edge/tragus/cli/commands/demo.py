from argparse import ArgumentParser, Namespace
from pathlib import Path

from tragus._support.files import format_path
from tragus.demo.audio import write_audio_comparison
from tragus.demo.report import generate_report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="write before.wav and after.wav: one microphone, and the steered audio"
    )


def run(options: Namespace) -> None:
    print("\n".join(generate_report()))
    if not options.out:
        print("\nTo hear the array's steered audio, run: tragus demo --out DIR")
        return
    before, after = map(format_path, write_audio_comparison(options.out))
    print(f"\n{before} is one microphone of the array, and {after} is the audio steered at each talker.")
