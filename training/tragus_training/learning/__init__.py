"""The networks, their losses, and their training loops."""
