"""From finished steps to timings, the verdict and the run folder."""
