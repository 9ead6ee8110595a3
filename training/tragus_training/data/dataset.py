"""A sharded dataset of int8 features and ground truth, written in parallel and resumable."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Protocol

import numpy as np
from tqdm import tqdm

from tragus._support.files import replace_atomically
from tragus.audio.samples import to_q31
from tragus.errors import require
from tragus.features.front_end import FrontEnd
from tragus.features.settings import Features, FrontEndSettings
from tragus.models.aperture import compute_log_aperture
from tragus_training._support.parallel import map_in_parallel
from tragus_training.scenes.scene import Scene
from tragus_training.scenes.truth import TRUTH, compute_truth

_BLOCKS_PER_SHARD = 6_400


class SceneSource(Protocol):
    """A picklable generator of seeded scenes of equal length."""

    @property
    def sample_count(self) -> int: ...

    def generate_scene(self, seed: Sequence[int]) -> Scene: ...


class Dataset:
    """The scenes in a directory, read on demand so that neither memory nor file descriptors limit their count.

    A scene is a structured array with one record per block: the network's inputs by name, and `truth`.
    """

    def __init__(self, directory: Path, max_scene_count: int | None = None) -> None:
        self._locations: list[tuple[Path, int]] = []  # each scene's shard and byte offset
        for path in sorted(directory.glob("[0-9]*.npy")):
            shard = np.load(path, mmap_mode="r")
            self._dtype = shard.dtype
            self.block_count = shard.shape[1]  # per scene
            self._locations += [(path, shard.offset + row * shard[0].nbytes) for row in range(len(shard))]
        self._locations = self._locations[:max_scene_count]

    def __len__(self) -> int:
        return len(self._locations)

    def read_scene(self, index: int) -> np.ndarray:
        path, offset = self._locations[index]
        return np.fromfile(path, self._dtype, self.block_count, offset=offset)

    def read_batch(self, indices: Sequence[int] | np.ndarray) -> dict[str, np.ndarray]:
        """Return each field of the scenes at `indices` as (scenes, blocks, ...)."""
        scenes = list(map(self.read_scene, indices))
        return {name: np.stack([scene[name] for scene in scenes]) for name in self._dtype.names or ()}

    def read_fields(self, index: int) -> dict[str, np.ndarray]:
        """Return each field of one scene as (blocks, ...)."""
        scene = self.read_scene(index)
        return {name: scene[name] for name in self._dtype.names or ()}

    def read_features(self, index: int) -> Features:
        scene = self.read_scene(index)
        return Features(*(scene[name] for name in Features._fields))

    def read_truth(self, index: int) -> np.ndarray:
        return self.read_scene(index)["truth"].copy()  # a view would keep the features in memory


def write_dataset(
    directory: Path,
    source: SceneSource,
    settings: FrontEndSettings,
    scene_count: int,
    seed: Sequence[int],
    feature_names: Sequence[str] = Features._fields,
) -> None:
    """Write the missing shards. Of `feature_names`, the VAD needs only `levels`, a tenth of the size."""
    feature_fields = [(name, np.int8, settings.shapes[name]) for name in feature_names]
    dtype = np.dtype([*feature_fields, ("size", np.int8, (1,)), ("truth", TRUTH)])
    block_count = source.sample_count // settings.block_size
    scenes_per_shard = max(_BLOCKS_PER_SHARD // block_count, 1)
    shards = [range(scene_count)[start : start + scenes_per_shard] for start in range(0, scene_count, scenes_per_shard)]
    missing_shards = [indices for indices in shards if not _get_shard_path(directory, indices).exists()]
    if not missing_shards:
        return
    missing_count = sum(map(len, missing_shards))
    directory.mkdir(parents=True, exist_ok=True)
    _check_free_space(directory, missing_count * block_count * dtype.itemsize)

    write_shard = partial(_write_shard, directory, source, settings, seed, dtype)
    with tqdm(total=missing_count, desc=directory.name, unit="scene") as progress_bar:
        for written_count in map_in_parallel(write_shard, missing_shards):
            progress_bar.update(written_count)


def _write_shard(
    directory: Path,
    source: SceneSource,
    settings: FrontEndSettings,
    seed: Sequence[int],
    dtype: np.dtype,
    indices: range,
) -> int:
    """Write the scenes at `indices` atomically, and return their count."""
    rows = np.zeros((len(indices), source.sample_count // settings.block_size), dtype)
    for row, index in zip(rows, indices, strict=True):
        scene = source.generate_scene((*seed, index))
        scene_settings = replace(settings, lags_samples=scene.lags_samples or settings.lags_samples)
        features = FrontEnd(scene_settings).process(to_q31(scene.audio))
        for name in set(Features._fields).intersection(dtype.names or ()):
            row[name] = getattr(features, name)
        row["size"] = compute_log_aperture(scene_settings)
        row["truth"] = compute_truth(scene, settings.block_size)
    with replace_atomically(_get_shard_path(directory, indices)) as temporary_path:
        np.save(temporary_path, rows)
    return len(rows)


def _get_shard_path(directory: Path, indices: range) -> Path:
    return directory / f"{indices.start:07}.npy"


def _check_free_space(directory: Path, size_bytes: int) -> None:
    free_bytes = shutil.disk_usage(directory).free
    problem = f"the scenes need {math.ceil(size_bytes / 1e9)} GB, and {directory} has {free_bytes / 1e9:.1f} GB free"
    require(size_bytes <= free_bytes, f"{problem}; free disk space, or reduce the number of scenes")
