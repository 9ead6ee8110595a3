"""`tragus data`."""

import sys
from argparse import Namespace
from collections import Counter

from tragus._support.files import format_path
from tragus_training.manifest.check import COMMANDS, Status, check_directory
from tragus_training.manifest.entries import read_manifest, write_manifest


def run(options: Namespace) -> int:
    commands = [options.only] if options.only else COMMANDS
    if options.directory is None:
        write_manifest(read_manifest(commands), sys.stdout)
        return 0

    results = check_directory(options.directory, commands)
    mismatches = [result for result in results if not result.is_match]
    for path, status, detail in mismatches:
        print(format_path(f"{status}: {path} ({detail})" if detail else f"{status}: {path}"))
    counts = Counter(result.status for result in results)
    print(", ".join(f"{counts[status]} {status}" for status in Status if counts[status]))
    return 1 if mismatches else 0
