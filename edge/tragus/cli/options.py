"""The options and argument types that several commands share."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path

from tragus.service.device_geometry import DeviceGeometry


def add_config_options(parser: ArgumentParser) -> None:
    parser.add_argument("--config", type=Path, metavar="TOML", help="a config file, which other options override")
    add_device_options(parser)


def add_device_options(parser: ArgumentParser) -> None:
    """Add an option for each geometry key, the channel selection and the inter-channel delay."""
    exclusive_group = parser.add_mutually_exclusive_group()
    for key in fields(DeviceGeometry):
        container = exclusive_group if key.metadata["exclusive"] else parser
        flag = key.metadata["flag"] or "--" + key.name.replace("_", "-")
        container.add_argument(flag, dest=key.name, **key.metadata["option"])
    parser.add_argument(
        "--channels",
        type=parse_channels,
        metavar="N,N...",
        help="each microphone's channel, from 0; of a pair, the left one first",
    )
    parser.add_argument("--delay-us", type=float, metavar="US", help="the electronic delay of the right channel")


def add_capture_options(parser: ArgumentParser) -> None:
    parser.add_argument("--board", help="a profile that `tragus boards` lists")
    parser.add_argument("--device", help="an ALSA name; for `run`, - is WAV or raw samples on standard input")


def add_message_options(parser: ArgumentParser) -> None:
    """Add the options that select the messages' content and destinations."""
    parser.add_argument(
        "--ignore",
        type=parse_sector,
        action="append",
        metavar="FROM:TO",
        help="exclude talkers at bearings from FROM leftward to TO; may be repeated",
    )
    parser.add_argument("--own-voice", metavar="FILE", help="exclude this voice, from `tragus enroll`")
    parser.add_argument("--mount-deg", type=float, metavar="DEG", help="where the microphones face, left of ahead")
    parser.add_argument("--probabilities", action="store_true", default=None, help="add each direction's probability")
    parser.add_argument("--udp", action="append", metavar="HOST:PORT", help="send JSON here; may be repeated")
    parser.add_argument("--serial", metavar="PORT", help="send short lines to this serial port")
    parser.add_argument("--osc", metavar="HOST:PORT", help="send the angle in degrees over OSC (not for openMHA)")
    parser.add_argument("--openmha", metavar="HOST:PORT", help="steer openMHA's beamformer, by its stock filters")
    parser.add_argument("--odas", metavar="HOST:PORT", help="send ODAS's tracked sources over TCP")


def parse_channels(text: str) -> tuple[int, ...]:
    indices = text.replace(" ", "").split(",")
    if len(indices) < 2 or not all(map(str.isdecimal, indices)):
        raise ArgumentTypeError(f"{text!r} is not a channel index for each microphone, such as 0,1 or 1,2,3,4")
    return tuple(map(int, indices))


def parse_channel_pair(text: str) -> tuple[int, ...]:
    if len(channels := parse_channels(text)) != 2:
        raise ArgumentTypeError(f"{text!r} is not two channel indices, such as 0,1")
    return channels


def parse_sector(text: str) -> tuple[float, float]:
    try:
        from_deg, to_deg = map(float, text.split(":"))
    except ValueError:
        raise ArgumentTypeError(f"{text!r} is not two bearings in degrees, such as -45:-15") from None
    return from_deg, to_deg


def make_range_type(minimum: float, maximum: float) -> Callable[[str], float]:
    """Return an argument type that accepts a number from `minimum` to `maximum`."""

    def parse_number(text: str) -> float:
        with suppress(ValueError):
            if minimum <= float(text) <= maximum:
                return float(text)
        raise ArgumentTypeError(f"{text!r} is not a number from {minimum} to {maximum}")

    return parse_number
