"""Vowpal Wabbit's logs: --cb, --cb_adf, --cats and dsjson."""
