"""Metrics, intervals, tests and probes, and the choice of a bundle by them."""
