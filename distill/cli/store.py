"""`distill store`: what the store holds, and removing some of it."""

from typing import Annotated

import typer

from clinsim.errors import ClinsimError

app = typer.Typer(help="List the finished steps that all studies share, with their sizes, or remove some.")


@app.callback(invoke_without_command=True)
def _list_by_default(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        list_entries()


@app.command("list")
def list_entries() -> None:
    """Print each entry's key, size and title, the largest first."""
    from clinsim.files import megabytes
    from distill.study.store import Store

    store = Store()
    sizes = {key: sum(map(megabytes, folders)) for key, folders in store.holdings().items()}
    for key in sorted(sizes, key=sizes.__getitem__, reverse=True):
        entry = store.describe(key)
        print(f"{key}  {sizes[key]:9.1f} MB  {entry.title if entry else '(unfinished or damaged)'}")
    print(f"{len(sizes)} entries, {sum(sizes.values()):,.1f} MB, in {store.root}")


@app.command()
def remove(
    keys: Annotated[list[str] | None, typer.Argument(metavar="KEY...", help="Keys, or their first characters.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Remove every entry.")] = False,
) -> None:
    """Remove entries. Run folders keep working; a study that needs an entry makes it again."""
    from distill.study.store import Store

    store = Store()
    held = list(store.holdings())
    if everything == bool(keys):
        raise ClinsimError("Name the keys to remove, or give --all. `distill store` lists them.")
    chosen = held if everything else []
    for key in keys or []:
        matches = [one for one in held if key and one.startswith(key)]
        if len(matches) != 1:
            raise ClinsimError(
                f"{len(matches)} entries start with {key!r}, so nothing was removed. `distill store` lists them."
            )
        chosen += matches
    for key in dict.fromkeys(chosen):
        store.remove(key)
        print(f"Removed {key}")
