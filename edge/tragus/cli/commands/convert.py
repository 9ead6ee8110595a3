from argparse import ArgumentParser
from pathlib import Path

from tragus.cli.options import make_range_type


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(command="tragus_training.commands.convert.run")
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("source", nargs="?", help="a run's directory to quantize, or a model to inspect")
    source.add_argument("--pair-mm", type=float, metavar="N", help="or the model for two bare microphones")
    source.add_argument("--sphere-mm", type=float, metavar="N", help="or the model for a sphere")
    parser.add_argument("--head-scale", type=float, metavar="N", help="with `head`: the relative ITD, 0.8 to 1.2")
    parser.add_argument("--out", type=Path, metavar="MODEL", help="the model to write from a run")
    parser.add_argument("--margin-deg", type=make_range_type(0, 90), help="error int8 may add (0.1; a paper's: 0.5)")
    parser.add_argument("--weights", type=Path, metavar="NPZ", help="also write the run's float weights")
    parser.add_argument("--export", type=Path, metavar="DIR", help="write C arrays and golden vectors")
    parser.add_argument("--own-voice", type=Path, metavar="FILE", help="export the tables of this enrolled voice")
