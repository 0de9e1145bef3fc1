"""Policy classes, each an argmax over a matrix of scores, and the honest valuation of what they find."""
