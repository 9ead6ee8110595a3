"""Audio sources: files, pipes and sound cards."""
