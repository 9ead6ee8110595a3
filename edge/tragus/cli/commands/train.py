from argparse import ArgumentParser
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(command="tragus_training.commands.train.run")
    parser.add_argument("recipe", help="a TOML file, or the name of a bundled recipe")
    parser.add_argument("--data", type=Path, default=Path(), metavar="DIR", help="the base directory of its paths")
    parser.add_argument("--out", type=Path, metavar="DIR", help="the run's directory (default: runs/NAME)")
