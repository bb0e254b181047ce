"""From scores and timings to findings: where models err, how they compare, and which bundle to deploy."""
