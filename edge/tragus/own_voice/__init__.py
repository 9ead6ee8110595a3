"""The device's own voice, a source at a fixed position that is enrolled once and then nulled. See docs/own-voice.md."""
