from argparse import ArgumentParser, Namespace

from tragus.tools.bench.report import generate_report


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--model", default="head", help="a model file, or a bundled model's name (default: head)")


def run(options: Namespace) -> None:
    for line in generate_report(options.model):
        print(line, flush=True)
