"""The workstation side of Tragus: scenes, networks, training, fitting and evaluation."""
