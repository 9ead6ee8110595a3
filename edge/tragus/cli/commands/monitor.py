from argparse import ArgumentParser, Namespace
from contextlib import suppress

from tragus.service.config import DEFAULT_UDP
from tragus.tools.monitor import terminal, web
from tragus.tools.monitor.receiver import UdpReceiver

_DEFAULT_WEB = "127.0.0.1:5578"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--udp", default=DEFAULT_UDP, metavar="HOST:PORT", help="where to listen (%(default)s)")
    parser.add_argument("--web", nargs="?", const=_DEFAULT_WEB, metavar="HOST:PORT", help="serve a page (%(const)s)")


def run(options: Namespace) -> None:
    receiver = UdpReceiver(options.udp)
    with suppress(KeyboardInterrupt):
        if options.web:
            web.run_web_view(receiver, options.web)
        else:
            terminal.run_terminal_view(receiver)
