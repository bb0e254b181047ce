"""`distill` and `python -m distill`. Nothing is imported until Ctrl-C can be caught."""

import sys


def main(arguments: list[str] | None = None) -> None:
    try:
        from distill import cli

        cli.main(arguments)
    except (KeyboardInterrupt, Exception) as error:
        if not _interrupted(error):
            raise
        sys.exit(130)


def _interrupted(error: BaseException | None) -> bool:
    """Libraries that are stopped while they load raise errors of their own, such as ImportError."""
    return error is not None and (isinstance(error, KeyboardInterrupt) or _interrupted(error.__context__))


if __name__ == "__main__":
    main()
