"""Everything that a person reads about a run, built from `Results` alone."""

from clinsim.report.advice import recommendation
from clinsim.report.files import write_report
from clinsim.report.terminal import print_summary

__all__ = ["print_summary", "recommendation", "write_report"]
