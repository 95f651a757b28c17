"""Synthetic storms, sound and gauges with a known truth."""
