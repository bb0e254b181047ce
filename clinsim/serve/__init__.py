"""A bundle over HTTP. `limits` and `launch` load without the `serve` extra, so that the command line can."""
