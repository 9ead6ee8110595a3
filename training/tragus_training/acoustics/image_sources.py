"""The image-source method of Allen and Berkley (1979), in a shoebox room with one corner at the origin."""

import numpy as np

from tragus.framing import SAMPLE_RATE
from tragus.geometry import SOUND_SPEED_M_S

_SABINE_S_PER_M = 0.161


def build_image_lattice(max_orders: np.ndarray) -> np.ndarray:
    """Return the (images, 3) signed reflection orders up to `max_orders` on each axis, without the direct path."""
    images = np.stack(np.meshgrid(*(np.arange(-order, order + 1) for order in max_orders)), axis=-1).reshape(-1, 3)
    return images[images.any(axis=1)]


def compute_image_arrivals(
    images: np.ndarray, size_m: np.ndarray, source_m: np.ndarray, receiver_m: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each image's unit direction, its distance in metres, and its delay in samples after the direct path."""
    offsets_m = np.where(images % 2, size_m - source_m, source_m)  # an odd order mirrors the coordinate
    paths_m = images * size_m + offsets_m - receiver_m
    lengths_m = np.linalg.norm(paths_m, axis=1)
    excess_lengths_m = lengths_m - np.linalg.norm(source_m - receiver_m)
    delays = np.rint(excess_lengths_m / SOUND_SPEED_M_S * SAMPLE_RATE).astype(int)
    return paths_m / lengths_m[:, None], lengths_m, delays


def compute_wall_loss(size_m: np.ndarray, rt60_s: float) -> float:
    """Return -ln(1 - absorption coefficient), the energy loss per reflection, by Eyring's formula."""
    area_m2 = 2 * (size_m * np.roll(size_m, 1)).sum()
    return _SABINE_S_PER_M * size_m.prod() / (area_m2 * rt60_s)
