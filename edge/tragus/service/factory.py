"""Construction of the model and the localizer from a `Config`."""

from tragus.audio.channels import ChannelSelection
from tragus.errors import InputError
from tragus.framing import SAMPLE_RATE
from tragus.localizer import Localizer
from tragus.models.loading import AnyModel, open_model
from tragus.service.boards import load_board
from tragus.service.config import Config


def open_configured_model(config: Config) -> AnyModel:
    """Open the model of the configured geometry. None is ever assumed."""
    if config.has_geometry:
        arguments = config.geometry_values
        model = open_model(arguments.pop("model"), **arguments)
        ChannelSelection(config.capture.channels, config.capture.swap, model.channel_count).check_count()
        return model
    hint = load_board(config.board).geometry if config.board else "The wrong geometry gives wrong angles."
    raise InputError(
        f"no model or size is set. {hint} Give --pair-mm SPACING, --sphere-mm WIDTH, --mic-mm X,Y for each "
        "microphone, or --model (head, pair-58mm, or a file made by `tragus fit`), or the same key in the config"
    )


def create_localizer(
    config: Config, model: AnyModel, sample_rate: int = SAMPLE_RATE, *, live: bool = False, steered_audio: bool = False
) -> Localizer:
    """Create a localizer with the settings of `config`, for audio whose channels are already selected and ordered."""
    return Localizer(
        model,
        sample_rate,
        mount_deg=config.mount_deg,
        probabilities=config.probabilities,
        delay_us=config.capture.delay_us,
        ignore=config.ignore,
        own_voice=config.own_voice,
        live=live,
        steered_audio=steered_audio,
    )
