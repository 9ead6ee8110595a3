"""`tragus wu2016`."""

from argparse import Namespace

from tqdm import tqdm

from tragus._support.files import write_text
from tragus_training._support.process import configure_allocator
from tragus_training.data.corpus import AUDIO_SUFFIXES, find_files, read_source_signals
from tragus_training.papers.wu2016.experiment import SUBJECTS, evaluate_subject
from tragus_training.papers.wu2016.report import format_tables, write_figures


def run(options: Namespace) -> None:
    patterns = [f"heads/cipic/subject_{subject}.sofa" for subject in SUBJECTS[: options.subjects]]
    paths = tqdm(find_files(options.data, patterns, (".sofa",)), unit="subject", delay=1)
    train_speech = read_source_signals(find_files(options.data, ["speech/train"], AUDIO_SUFFIXES))
    test_speech = read_source_signals(find_files(options.data, ["speech/test"], AUDIO_SUFFIXES))
    options.out.mkdir(parents=True, exist_ok=True)
    configure_allocator()
    results = [
        evaluate_subject(path, train_speech, test_speech, options.effort, seed) for seed, path in enumerate(paths)
    ]
    write_figures(results, options.out)
    text = format_tables(results)
    write_text(options.out / "tables.md", text)
    print(text)
