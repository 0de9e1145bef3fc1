"""Per-row scores, the mergeable summary, intervals, reward models and diagnostics."""
