"""The `distill` command of clinsim-runtime. Nothing slow is imported until Ctrl-C can be caught."""

from clinsim.cli.exits import plain_errors, quiet_interrupt


def main() -> None:
    with quiet_interrupt(), plain_errors(distribution="clinsim-runtime"):
        from clinsim.cli.app import runtime_app

        runtime_app()(prog_name="distill")
