from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path

from tragus.service.control_socket import find_default_socket, send_command

_EPILOG = """commands:
  yaw DEG [UNIX_TIME]         the device's heading in the room, left positive
  turn DEG                    a yaw increment
  mute [SECONDS] [as NAME]    report no talker, for SECONDS or until unmuted
  unmute [as NAME]            end the mute of that name, or the unnamed one
  unmute all                  end every mute
  ignore FROM:TO...           exclude talkers from FROM leftward to TO
  unignore [FROM:TO...]       stop ignoring those sectors, or all of them
  lock BEARING_DEG [SECONDS]  keep the target on the talker at that bearing
  unlock                      end the lock
  subscribe PORT              also send the messages to this bound UDP port of 127.0.0.1"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.epilog = _EPILOG
    parser.add_argument("words", nargs="+", type=str.strip, metavar="WORD", help="one of the commands below")
    parser.add_argument("--socket", type=Path, help="the daemon's control socket (default: the service's)")


def run(options: Namespace) -> None:
    send_command(options.socket or find_default_socket(), " ".join(options.words))
