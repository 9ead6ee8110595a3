"""Records which sources the compiled extension was built from, so that a stale build is detected.

Run as a script, it exits with status 1 if the extension needs rebuilding. It imports only the standard library.
"""

import json
import sys
import zlib
from collections.abc import Iterable
from pathlib import Path

MANIFEST_PATH = Path(__file__).with_name("_kernels.json")
PACKAGE_DIRECTORY = Path(__file__).parents[1]


def encode_manifest(extension_name: str, source_paths: Iterable[Path]) -> str:
    """Return the manifest of an extension that was just compiled from `source_paths`."""
    checksums = {str(path.relative_to(PACKAGE_DIRECTORY)): zlib.crc32(path.read_bytes()) for path in source_paths}
    return json.dumps({"extension": extension_name, "checksums": checksums}, indent=1, sort_keys=True)


def find_stale_file() -> Path | None:
    """Return a file that is missing or has changed since the build, or None if the build is current."""
    try:
        manifest = json.loads(MANIFEST_PATH.read_bytes())
    except (FileNotFoundError, ValueError):
        return MANIFEST_PATH
    extension_path = MANIFEST_PATH.with_name(manifest["extension"])
    if not extension_path.is_file():
        return extension_path
    for name, checksum in manifest["checksums"].items():
        path = PACKAGE_DIRECTORY / name
        if not path.is_file() or zlib.crc32(path.read_bytes()) != checksum:
            return path
    return None


if __name__ == "__main__":
    sys.exit(find_stale_file() is not None)
