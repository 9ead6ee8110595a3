"""Evaluation: `evaluate.score_trial` runs any method on a scene, and `scoring.Score` computes every metric."""
