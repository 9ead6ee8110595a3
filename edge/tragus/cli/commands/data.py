from argparse import ArgumentParser
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(command="tragus_training.commands.data.run")
    parser.add_argument(
        "directory", nargs="?", type=Path, metavar="DIR", help="the data directory (default: print the manifest as CSV)"
    )
    parser.add_argument(
        "--only", choices=("evaluate", "train"), help="only the files of `evaluate --public`, or of the bundled recipes"
    )
