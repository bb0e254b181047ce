"""Measuring speed on one core, from raw text to score."""
