"""Metrics, intervals, tests and probes."""
