from argparse import ArgumentParser
from pathlib import Path


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(command="tragus_training.papers.wu2020.command.run")
    parser.add_argument("--budget", choices=("paper", "small", "trial"), default="small", help="(default: small)")
    parser.add_argument("--rows", nargs="+", metavar="ROW", help="only these rows, such as multiscale")
    parser.add_argument("--bfloat16", action="store_true", help="faster with PyTorch on a processor that has it")
    parser.add_argument("--data", type=Path, required=True, metavar="DIR", help="laid out as docs/papers.md says")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="for checkpoints and results")
