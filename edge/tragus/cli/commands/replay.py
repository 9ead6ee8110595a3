from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from tragus._support.files import check_distinct
from tragus.cli.config_loader import load_config
from tragus.cli.options import add_config_options, add_message_options
from tragus.cli.streams import print_to_stderr
from tragus.outputs.text import FORMATS
from tragus.tools.replay.session import Replay


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("paths", type=Path, nargs="+", metavar="PATH", help="a file, directory or recorded run, or -")
    parser.add_argument("--format", choices=("table", "jsonl", "csv"), default="table")
    parser.add_argument("--yaw", type=Path, metavar="CSV", help="the device's heading, in the columns t and yaw_deg")
    parser.add_argument("--plot", type=Path, metavar="PNG", help="also plot the angles over time")
    parser.add_argument("--audio-out", dest="audio_path", type=Path, metavar="WAV", help="also write the steered audio")
    parser.add_argument("--realtime", action="store_true", help="pace the messages as the daemon would")
    add_config_options(parser)
    add_message_options(parser)


def run(options: Namespace) -> None:
    if options.plot or options.audio_path:
        check_distinct([options.plot, options.audio_path, "/dev/stdout"], [options.config])
    if options.probabilities and options.format == "table" and not options.udp:
        print_to_stderr("tragus: the table has no room for probabilities; give --format jsonl or csv")
    replay = Replay(
        options.paths,
        partial(load_config, options),
        FORMATS[options.format],
        yaw_path=options.yaw,
        plot_path=options.plot,
        audio_path=options.audio_path,
        realtime=options.realtime,
    )
    for text in replay.generate_text():
        print(text, end="", flush=True)
