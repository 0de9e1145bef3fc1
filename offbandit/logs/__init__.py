"""Files and frames become checked batches of (context, action, reward, propensity)."""
