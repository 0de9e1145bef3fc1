"""Whatever gives action probabilities for a batch: specs, users' models and policy files."""
