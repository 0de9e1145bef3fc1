"""Bandit algorithms, and their two sources of feedback: a replayed log, or a simulated environment."""
