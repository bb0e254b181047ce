"""`python -m export` and `env export`: the same parser as `distill export`."""

import sys

from distill.__main__ import main as distill_main


def main() -> None:
    distill_main(["export", *sys.argv[1:]])


if __name__ == "__main__":
    main()
