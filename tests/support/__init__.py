"""What the tests share: sounds, heads and a sound card."""
