"""Merging of the command-line options, the config file and the board profile, in that order of precedence."""

import logging
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

from tragus._support.schema import read_toml
from tragus.audio.settings import ALSA_SINK_PREFIX, STANDARD_OUTPUT_SINK
from tragus.models.tflite import list_bundled_models
from tragus.service.config import Config, Odas, OpenMha, Osc, Serial
from tragus.service.device_geometry import GEOMETRY_KEYS, DeviceGeometry

log = logging.getLogger(__name__)

# The options that are named after their keys.
_TOP_KEYS = (
    *("board", "mount_deg", "ignore", "own_voice", "record", "record_mb", "probabilities"),
    *("audio_out", "control", "udp"),
)
_CAPTURE_KEYS = ("device", "channels", "delay_us")


def load_config(options: Namespace, default: Config | None = None) -> Config:
    """Return the merged settings. Without --config, `default` takes the role of the file."""
    config = _read_config_file(options.config) if options.config else default or Config()
    overrides = _get_set_values(options, *_TOP_KEYS)
    overrides |= config.merge_geometry(DeviceGeometry(**_get_set_values(options, *GEOMETRY_KEYS)))
    overrides["capture"] = replace(config.capture, **_get_set_values(options, *_CAPTURE_KEYS))
    if _get_set_values(options, "serial"):
        overrides["serial"] = replace(config.serial or Serial(options.serial), port=options.serial)
    for key, section_type in (("osc", Osc), ("openmha", OpenMha), ("odas", Odas)):
        if _get_set_values(options, key):
            overrides[key] = replace(getattr(config, key) or section_type(), address=getattr(options, key))
    return replace(config, **overrides).apply_board_defaults()


def _read_config_file(path: Path) -> Config:
    """Read a config file, and resolve the paths in it against its directory."""
    config = read_toml(path, Config)
    paths = _get_set_values(config, "model", "own_voice", "record")
    if config.model in list_bundled_models():
        del paths["model"]
    if (sink := config.audio_out) and sink != STANDARD_OUTPUT_SINK and not sink.startswith(ALSA_SINK_PREFIX):
        paths["audio_out"] = sink
    osc = config.osc
    if osc and not osc.directions and (osc.first_deg, osc.last_deg) != (Osc.first_deg, Osc.last_deg):
        log.warning("[osc] has no `directions`, so it sends degrees, and first_deg and last_deg have no effect")
    resolved_paths: dict[str, Any] = {key: str(path.parent / name) for key, name in paths.items()}
    return replace(config, **resolved_paths)


def _get_set_values(source: Namespace | Config, *names: str) -> dict[str, Any]:
    """Return the attributes in `names` that `source` has and that are not None."""
    return {name: value for name in names if (value := getattr(source, name, None)) is not None}
