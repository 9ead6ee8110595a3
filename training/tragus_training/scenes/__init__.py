"""Seeded acoustic scenes and their ground truth. Every scene is mixed by `renderer.SceneRenderer`."""
