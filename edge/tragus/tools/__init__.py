"""What the commands beside the daemon do."""
