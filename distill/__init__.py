"""Run a compression study."""
