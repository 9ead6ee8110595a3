"""The workstation commands. Their options are in tragus.cli.commands."""
