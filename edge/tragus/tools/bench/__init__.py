"""The CPU time and memory of each stage, option and interface. A load is CPU seconds per second of audio."""
