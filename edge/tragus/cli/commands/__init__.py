"""One module for each subcommand, with `add_arguments(parser)` and `run(options)`.

A workstation command has no `run`: it sets `command` to a function of `tragus_training`, which is imported on dispatch.
"""
