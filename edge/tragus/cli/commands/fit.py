from argparse import ArgumentParser
from pathlib import Path

from tragus.cli.options import make_range_type, parse_channel_pair


def add_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(command="tragus_training.commands.fit.run")
    device = parser.add_mutually_exclusive_group(required=True)
    device.add_argument("--pair-mm", type=make_range_type(20, 300), metavar="N", help="the spacing of bare microphones")
    device.add_argument("--sphere-mm", type=make_range_type(40, 300), metavar="N", help="the diameter of a sphere")
    device.add_argument("--sofa", type=Path, metavar="FILE", help="the device's measured responses")
    device.add_argument("--recordings", type=Path, metavar="DIR", help="its own recordings at known angles")
    parser.add_argument("--out", type=Path, required=True, metavar="MODEL")
    parser.add_argument("--3d", dest="spatial", action="store_true", help="elevation and the full circle; needs --sofa")
    parser.add_argument("--estimator", choices=("covariance", "published"), help="for --3d (default: covariance)")
    parser.add_argument("--channels", type=parse_channel_pair, metavar="L,R", help="the receivers or channels, from 0")
    parser.add_argument("--speech", type=Path, action="append", default=[], metavar="PATH", help="add dry speech")
    parser.add_argument("--noise", type=Path, action="append", default=[], metavar="PATH", help="add noise, as motors'")
    parser.add_argument("--effort", type=make_range_type(0.01, 100), default=1.0, help="scales the scene count (1)")
