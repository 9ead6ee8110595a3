from argparse import ArgumentParser
from pathlib import Path

from tragus.cli.options import make_range_type


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(command="tragus_training.papers.wu2016.command.run")
    parser.add_argument("--subjects", type=int, choices=range(1, 11), default=10, metavar="N", help="(default: 10)")
    parser.add_argument("--effort", type=make_range_type(0.01, 10), default=1.0, help="scales the utterance count (1)")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="laid out as docs/papers.md says")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for intermediate files and results")
