"""`tragus train`."""

from argparse import Namespace
from pathlib import Path

from tragus_training._support.process import configure_allocator
from tragus_training.data.recipe import read_recipe
from tragus_training.data.run_directory import RunDirectory
from tragus_training.workflows.train import train_recipe


def run(options: Namespace) -> None:
    recipe = read_recipe(options.recipe)
    run_directory = RunDirectory(options.out or Path("runs") / recipe.name)
    configure_allocator()
    train_recipe(recipe, options.data, run_directory)
    print(f"trained; now run: tragus convert {run_directory.path} --out {recipe.name}.tflite")
