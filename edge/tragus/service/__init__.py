"""The daemon: its loop, configuration, control commands and systemd notifications."""
