"""`distill` and `python -m distill`. Nothing slow is imported until Ctrl-C can be caught."""

from clinsim.cli.exits import quiet_interrupt


def main(arguments: list[str] | None = None) -> None:
    with quiet_interrupt():
        from distill import cli

        cli.main(arguments)


if __name__ == "__main__":
    main()
