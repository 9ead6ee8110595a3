from argparse import ArgumentParser, Namespace
from contextlib import suppress

from tragus.cli.config_loader import load_config
from tragus.cli.options import add_capture_options, add_config_options, add_message_options
from tragus.service.daemon import prepare_daemon, run_daemon


def add_arguments(parser: ArgumentParser) -> None:
    add_config_options(parser)
    add_capture_options(parser)
    add_message_options(parser)
    parser.add_argument("--audio-out", metavar="SINK", help="send the steered audio to -, a FIFO or alsa:NAME")
    parser.add_argument("--control", metavar="SOCKET", help="accept commands on this Unix socket")
    parser.add_argument("--record", metavar="DIR", help="store the audio and the commands here, for `tragus replay`")
    parser.add_argument("--record-mb", type=float, metavar="N", help="the size limit of DIR (default: 1000)")
    parser.add_argument("--check", action="store_true", help="only validate the settings and the model")


def run(options: Namespace) -> None:
    config = load_config(options)
    with suppress(KeyboardInterrupt):  # SIGTERM and SIGHUP raise it too
        source, localizer = prepare_daemon(config)
        if options.check:
            info = localizer.model.info
            print(f"the settings are valid: {config.capture.device}, with the model {info.name}", end=" ")
            print(f"({info.geometry.description})")
        else:
            run_daemon(source, localizer, config)
