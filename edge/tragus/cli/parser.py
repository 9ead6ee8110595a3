"""The command-line parser. Only the selected subcommand's module is imported."""

import re
from argparse import ArgumentParser, Namespace
from importlib import import_module

_COMMAND_SUMMARIES = {
    "demo": "find the talkers in three bundled recordings",
    "replay": "find the talkers in audio files, or replay a recorded run",
    "bench": "measure the CPU time and memory of each stage and option",
    "run": "the daemon: capture audio, and send the direction",
    "control": "report the yaw to the daemon, mute it, or have it ignore a sector",
    "monitor": "display the daemon's UDP stream",
    "doctor": "check the microphones or the yaw, and measure the geometry and the delay",
    "record": "record a talker at known angles, for `tragus fit`",
    "enroll": "enroll the device's own voice, for --own-voice",
    "boards": "describe the board profiles",
    "fit": "make a model for your own device",
    "data": "check a data directory against the manifest",
    "train": "train a network; run it again to resume",
    "convert": "quantize a run; inspect or export a model",
    "evaluate": "score a model beside GCC-PHAT and SRP-PHAT",
    "wu2020": "reproduce the paper on the multiscale dilated CNN",
    "wu2016": "reproduce the paper on 3-D cues selected by mutual information",
}
# Before Python 3.14, argparse takes -60:-30 and -1e-05 for options. A leading space makes them values.
_NEGATIVE_COMPOUND_NUMBER = re.compile(r"-[\d.]+[:,eE][-+\d.,:eE]+")


def parse_arguments(arguments: list[str]) -> Namespace:
    """Parse a command line. The result's `command` is the dotted name of the function that runs it."""
    parser = ArgumentParser(
        "tragus", description="Where is the talker? The direction of speech from 2 to 8 microphones."
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    if arguments and (name := arguments[0]) in _COMMAND_SUMMARIES:
        module = import_module(f"tragus.cli.commands.{name}")
        subparser = subparsers.add_parser(name, description=_COMMAND_SUMMARIES[name])
        subparser.set_defaults(command=f"{module.__name__}.run")
        module.add_arguments(subparser)
    else:
        from importlib.metadata import version  # a slow import

        parser.add_argument("--version", action="version", version=f"tragus {version('tragus')}")
        for name, summary in _COMMAND_SUMMARIES.items():
            subparsers.add_parser(name, help=summary)
    return parser.parse_args([f" {word}" if _NEGATIVE_COMPOUND_NUMBER.fullmatch(word) else word for word in arguments])
