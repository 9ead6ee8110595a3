"""The detection of channel faults. docs/troubleshooting.md lists them."""
