"""The inputs and outputs of training: recipes, corpora, labelled recordings, datasets and run directories."""
