from argparse import ArgumentParser
from pathlib import Path

from tragus.cli.options import add_device_options, make_range_type, parse_channel_pair


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(command="tragus_training.commands.evaluate.run")
    add_device_options(parser)
    parser.add_argument("--own-voice", metavar="FILE", help="exclude this voice, from `tragus enroll`")
    test_set = parser.add_mutually_exclusive_group()
    test_set.add_argument("--recordings", type=Path, metavar="DIR", help="score on labelled recordings")
    test_set.add_argument("--recipe", help="score on this recipe's validation scenes")
    test_set.add_argument("--public", type=Path, metavar="DIR", help="make the README's table from this public data")
    parser.add_argument("--data", type=Path, metavar="DIR", help="the base directory of the recipe's paths")
    parser.add_argument("--sofa", type=Path, metavar="FILE", help="the device's responses, for scenes and SRP-PHAT")
    parser.add_argument("--receivers", type=parse_channel_pair, metavar="L,R", help="of --sofa, beside --recordings")
    parser.add_argument("--turning", action="store_true", default=None, help="turn the device among talkers all around")
    parser.add_argument("--scenes", type=make_range_type(1, 20_000), help="their count (200; 64 a row of --public)")
    parser.add_argument("--out", type=Path, metavar="DIR", help="also write JSON, plots and each recording's score")
