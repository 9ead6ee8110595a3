"""Regenerates the data manifest: python tools/make_manifest.py DATA

Speech and SOFA files get their provenance from the table below. Sounds and noises each have their own author, so they
get it from two tables in DATA: sounds_and_voices.csv (path, licence, credit, source_repository) and noise/credits.csv
(file, licence, credit).
"""

import argparse
import csv
import re
from pathlib import Path
from typing import NamedTuple

from tragus._support.files import replace_atomically
from tragus_training.manifest.check import COMMANDS, find_data_files, list_patterns
from tragus_training.manifest.entries import (
    MANIFEST_PATH,
    ManifestEntry,
    compute_crc32,
    read_duration_s,
    write_manifest,
)


class Provenance(NamedTuple):
    corpus: str
    url: str
    original_name: str
    author: str = ""
    license: str = ""


ESC_50_URL = "https://github.com/karoldvl/ESC-50"
SPEECH_COMMANDS_URL = "http://download.tensorflow.org/data/speech_commands_v0.02.tar.gz"
OLHEAD_URL = "https://uol.de/mediphysik/downloads/hearingdevicehrtfs"

# Each key is matched at the start of a path, and its groups are substituted into the original name.
PROVENANCE_BY_PATTERN = {
    r"speech/(?:train|valid)/\d+/([\d-]+)": Provenance(
        "LibriSpeech", "https://www.openslr.org/12", r"\1", "Panayotov et al.", "CC BY 4.0"
    ),
    r"speech/test/p\d+/(\w+)": Provenance(
        "VCTK", "https://datashare.ed.ac.uk/handle/10283/3443", r"\1", "Veaux et al.", "CC BY 4.0"
    ),
    r"speech/test/(\w+)/\w*_([ab]\d{4})": Provenance(
        "CMU ARCTIC",
        "http://www.festvox.org/cmu_arctic/",
        r"\1 arctic_\2",
        "Kominek and Black",
        "any use, with the copyright notice",
    ),
    r"voices/train/commonvoice/([\w-]+)-\w+/": Provenance(
        "Common Voice 6.1", "https://commonvoice.mozilla.org", r"language \1", "Ardila et al.", "CC0"
    ),
    r"voices/train/speechocean/(\d+)": Provenance(
        "speechocean762", "https://www.openslr.org/101", r"speaker \1", "Zhang et al.", "CC BY 4.0"
    ),
    r"voices/train/ami/(\w+)": Provenance(
        "AMI Meeting Corpus", "https://groups.inf.ed.ac.uk/ami/corpus/", r"speaker \1", "Carletta et al.", "CC BY 4.0"
    ),
    r"voices/train/emodb/(\d+)": Provenance(
        "Berlin Emo-DB", "https://github.com/audeering/emodb", r"speaker \1", "Burkhardt et al.", "CC0"
    ),
    r"voices/train/thorsten/": Provenance(
        "Thorsten-Voice 21.06", "https://github.com/thorstenMueller/Thorsten-Voice", "", "Thorsten Müller", "CC0"
    ),
    r"voices/\w+/speech_commands[/-](\w+)": Provenance(
        "Speech Commands 0.02", SPEECH_COMMANDS_URL, r"speaker \1", "Pete Warden", "CC BY 4.0"
    ),
    r"voices/\w+/arabic_commands[/-](\d+)": Provenance(
        "Arabic Speech Commands",
        "https://github.com/abdulkaderghandoura/arabic-speech-commands-dataset",
        r"speaker \1",
        "Ghandoura et al.",
        "CC BY 4.0",
    ),
    r"voices/\w+/dspspeech": Provenance(
        "DSPSpeech-20", "https://github.com/zhongyuchen/DSPSpeech-20", "", "Zhongyu Chen", "MIT"
    ),
    r"heads/cipic/(\w+)": Provenance(
        "CIPIC", "http://interface.cipic.ucdavis.edu/", r"\1", "Algazi et al.", "any use, with the copyright notice"
    ),
    r"heads/listen/irc_(\d+)": Provenance(
        "LISTEN", "http://recherche.ircam.fr/equipes/salles/listen/", r"IRC_\1_C", "Warusfel, IRCAM", "any use"
    ),
    r"heads/kemar/mit_normal_pinna": Provenance(
        "MIT KEMAR",
        "https://sound.media.mit.edu/resources/KEMAR.html",
        "normal pinna",
        "Gardner and Martin",
        "any use, with citation",
    ),
    r"heads/kemar/tu_berlin_3m": Provenance(
        "TU Berlin KEMAR",
        "https://github.com/spatialaudio/lf-corrected-kemar-hrtfs",
        "KEMAR_HRTFs_lfcorr.sofa",
        "Wierstorf et al.; Erbes",
        "CC BY 4.0",
    ),
    r"heads/unseen/hearing_aid_on_human": Provenance(
        "OlHeaD-HRTF", OLHEAD_URL, "VP_N6-BTE_fr", "Denk et al.", "CC BY-NC-SA 4.0"
    ),
    r"heads/unseen/hearing_aid_on_kemar": Provenance(
        "OlHeaD-HRTF", OLHEAD_URL, "KEMAR-BTE_fr", "Denk et al.", "CC BY-NC-SA 4.0"
    ),
    r"heads/unseen/ku100_1.5m": Provenance(
        "TH Köln KU 100", "http://audiogroup.web.th-koeln.de", "HRIR_CIRC360_NF150", "Arend et al.", "CC BY-SA 3.0"
    ),
    **{
        f"rooms/surrey_{room.lower()}": Provenance(
            "Surrey BRIRs", "https://github.com/IoSR-Surrey/RealRoomBRIRs", f"Room_{room}", "Hummersone et al.", "MIT"
        )
        for room in "ABCD"
    },
}

# The credit table has no page for these noises. Each was identified by its name, author and licence.
NOISE_PROVENANCE_BY_STEM = {
    "coffee-shop": Provenance(
        "SoundBible", "https://soundbible.com/1664-Restaurant-Ambiance.html", "Restaurant Ambiance"
    ),
    "computer-fan-hum": Provenance("Freesound", "https://freesound.org/people/Gutek/sounds/350928/", "", "Gutek"),
    "boat": Provenance("Freesound", "https://freesound.org/people/Falcet/sounds/439365/", ""),
    "city": Provenance("Freesound", "https://freesound.org/people/gezortenplotz/sounds/44796/", ""),
    "rain": Provenance("Freesound", "https://freesound.org/people/alex36917/sounds/524605/", ""),
    "train": Provenance("Freesound", "https://freesound.org/people/SDLx/sounds/259988/", ""),
    "wind": Provenance("Freesound", "https://freesound.org/people/felix.blume/sounds/217506/", ""),
    "doing-the-dishes": Provenance("Speech Commands 0.02", SPEECH_COMMANDS_URL, "doing_the_dishes.wav"),
    "exercise-bike": Provenance("Speech Commands 0.02", SPEECH_COMMANDS_URL, "exercise_bike.wav"),
}


def read_credits(data_directory: Path) -> dict[str, dict[str, str]]:
    """Return the rows of both credit tables, by path under `data_directory`."""
    with (data_directory / "sounds_and_voices.csv").open(encoding="utf-8", newline="") as file:
        rows = {row["path"]: row for row in csv.DictReader(file)}
    with (data_directory / "noise/credits.csv").open(encoding="utf-8", newline="") as file:
        return rows | {f"noise/{row['file']}": row for row in csv.DictReader(file)}


def parse_credit(path: Path, row: dict[str, str]) -> Provenance:
    """Return the provenance of a sound or a noise from its row of a credit table."""
    credit = row["credit"]
    if clip := re.search(r"\d-\d+-[A-Za-z](-\d+)?$", path.stem) if "ESC-" in row["licence"] else None:
        author = credit.rpartition(") by ")[2].partition(";")[0]
        clip_license = "CC0" if row["licence"].startswith("CC0") else "CC BY"
        corpus_license = "CC BY 3.0" if "ESC-10" in row["licence"] else "CC BY-NC 3.0"
        return Provenance("ESC-50", ESC_50_URL, clip[0].upper(), author, f"{corpus_license} (source: {clip_license})")
    if path.parts[0] == "noise":
        provenance = NOISE_PROVENANCE_BY_STEM.get(path.stem, Provenance("", "", ""))
        if "consint/Tumult" in credit and not provenance.url:
            return Provenance("consint/Tumult", "https://github.com/consint/Tumult", "", "", row["licence"])
        return provenance._replace(author=provenance.author or credit, license=row["licence"])

    corpus = row["source_repository"]
    if linked := re.fullmatch(r"(.*?) \((https?://\S+)\)", credit):
        return Provenance(corpus, linked[2], "", linked[1], row["licence"])
    url = "" if corpus.startswith("Debian") else f"https://github.com/{corpus}"
    return Provenance(corpus, url, "", credit, row["licence"])


def find_provenance(path: Path, credit_rows: dict[str, dict[str, str]]) -> Provenance:
    for pattern, provenance in PROVENANCE_BY_PATTERN.items():
        if match := re.match(pattern, str(path)):
            return provenance._replace(original_name=match.expand(provenance.original_name))
    if str(path) not in credit_rows:
        raise SystemExit(f"{path} has no provenance; add it to PROVENANCE_BY_PATTERN or to a credit table")
    return parse_credit(path, credit_rows[str(path)])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    data_directory = parser.parse_args().data_directory
    credit_rows = read_credits(data_directory)
    paths_by_command = {command: find_data_files(data_directory, list_patterns(command)) for command in COMMANDS}

    entries = []
    for path in sorted(set().union(*paths_by_command.values())):
        used_by = " ".join(command for command in COMMANDS if path in paths_by_command[command])
        duration_s = f"{read_duration_s(data_directory / path):.3f}"
        crc32 = compute_crc32(data_directory / path)
        entries.append(ManifestEntry(str(path), used_by, *find_provenance(path, credit_rows), duration_s, crc32))
    with replace_atomically(MANIFEST_PATH) as temporary_path, temporary_path.open("w", encoding="utf-8") as file:
        write_manifest(entries, file)
    print(f"wrote {len(entries)} entries to {MANIFEST_PATH}")


if __name__ == "__main__":
    main()
