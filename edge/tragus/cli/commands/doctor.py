from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from tragus.audio.settings import Capture
from tragus.cli.capture_prompt import capture_after_prompt, prompt_user
from tragus.cli.config_loader import load_config
from tragus.cli.options import add_capture_options, add_config_options, make_range_type
from tragus.cli.streams import print_to_stderr
from tragus.errors import require
from tragus.own_voice.enrollment import MIN_DURATION_S
from tragus.service.boards import load_board
from tragus.service.config import DEFAULT_UDP
from tragus.tools.doctor import yaw
from tragus.tools.doctor.clips import OWN_VOICE_CLIP, PROMPTS, Clip, make_file_source
from tragus.tools.doctor.device import check_device, check_mixer


def add_arguments(parser: ArgumentParser) -> None:
    add_config_options(parser)
    add_capture_options(parser)
    parser.add_argument("--own-voice", metavar="FILE", help="check this voice, from `tragus enroll`")
    parser.add_argument("--seconds", type=make_range_type(1, 60), default=5.0, help="at each position (default: 5)")
    parser.add_argument(
        "--clip",
        nargs=2,
        action="append",
        metavar=("NAME", "FILE"),
        help=f"read speech from a file in place of the card; may be repeated. NAME is one of {', '.join(PROMPTS)}",
    )
    group = parser.add_argument_group("checking the yaw's sign and unit with one turn, in place of the microphones")
    group.add_argument("--check-yaw", action="store_true", help="read the turn from the running daemon's messages")
    group.add_argument("--udp", dest="address", metavar="HOST:PORT", help=f"where they arrive (default: {DEFAULT_UDP})")
    group.add_argument("--mount-deg", type=float, metavar="DEG", help="the daemon's mount_deg, without --config")
    group.add_argument("--recording", type=Path, metavar="FILE", help="or read it from this recording")
    group.add_argument("--yaw", type=Path, metavar="CSV", help="and this yaw table")


def run(options: Namespace) -> int:
    """Print the report, and return 1 if it has a fault."""
    config = load_config(options)
    require(bool(options.recording) == bool(options.yaw), "--recording and --yaw are needed together")
    if options.recording:
        report = yaw.check_yaw(yaw.read_yaw_samples(options.recording, options.yaw, config))
    elif options.check_yaw or options.address:
        prompt_user("Have one talker stand in front of the microphones, and keep talking there until the result.")
        address = options.address or DEFAULT_UDP
        report = yaw.check_yaw(yaw.receive_yaw_samples(address, config, options.seconds, print_to_stderr))
    elif options.clip:
        report = check_device(
            config, make_file_source({name: Path(path) for name, path in options.clip}, config.capture)
        )
    else:
        from tragus.audio.card import list_capture_devices  # pyalsaaudio is an extra

        print("Cards that can capture:", ", ".join(list_capture_devices()) or "none", flush=True)
        if config.capture.device is None:
            print("To check one, add --config, --board or --device.")
            return 0
        if config.board and (channel_map := load_board(config.board).channel_map):
            print("Channels:", channel_map, flush=True)  # before a card with other firmware is rejected
        report = check_device(config, partial(_capture_clip, config.capture, options.seconds))
        check_mixer(report, config)
    print(report)
    return int(bool(report.faults))


def _capture_clip(settings: Capture, duration_s: float, name: str, microphone_count: int) -> Clip:
    if name == OWN_VOICE_CLIP:
        duration_s = max(duration_s, MIN_DURATION_S)
    return capture_after_prompt(PROMPTS[name], settings, duration_s, microphone_count)
