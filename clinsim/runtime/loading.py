"""Opens a bundle of any kind, and opens it again where it is unpickled."""

import os
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

from clinsim.errors import ClinsimError
from clinsim.files import checksum
from clinsim.runtime.cascade import Cascade
from clinsim.runtime.cascade_manifest import CascadeManifest
from clinsim.runtime.clinical import checked_strictness
from clinsim.runtime.composite import CompositeManifest, read_composite
from clinsim.runtime.ensemble import Ensemble, EnsembleManifest
from clinsim.runtime.manifest import MANIFEST_FILE, kind_of, readable
from clinsim.runtime.model import Model
from clinsim.runtime.scorer import Scorer
from clinsim.runtime.verified import Verified, VerifiedManifest

OpenPart = Callable[..., Any]  # from the name of a part, and any settings of its own


def _cascade(manifest: CascadeManifest, part: OpenPart, strictness: float | None) -> Scorer:
    fast = part("fast", max_tokens_per_doc=None)  # it is cheap enough to read whole documents
    return Cascade(fast, part("slow", strictness=strictness), manifest.split, manifest.origin.label)


def _ensemble(manifest: EnsembleManifest, part: OpenPart, strictness: float | None) -> Scorer:
    cross, towers = (part(name, strictness=strictness) for name in manifest.parts)
    return Ensemble(cross, towers, manifest.weight, manifest.origin.label)


def _verified(manifest: VerifiedManifest, part: OpenPart, strictness: float | None) -> Scorer:
    strictness = manifest.strictness if strictness is None else checked_strictness(strictness)
    base, verifier = part("base", strictness=0), part("verifier", max_tokens_per_doc=None)
    return Verified(base, verifier, manifest.span, strictness, manifest.origin.label)


_KINDS: dict[str, tuple[type[CompositeManifest], Callable[[Any, OpenPart, float | None], Scorer]]] = {
    "cascade": (CascadeManifest, _cascade),
    "ensemble": (EnsembleManifest, _ensemble),
    "verified": (VerifiedManifest, _verified),
}


def load(
    bundle: str | os.PathLike[str],
    threads: int = 1,
    *,
    exact: bool = False,
    windows: bool | None = None,
    max_tokens_per_doc: int | None = None,
    strictness: float | None = None,
    max_length: int | None = None,
) -> Scorer:
    """Opens a bundle after checking its files.

    With `exact`, a pair's score never depends on its batch mates. Text past the model's limit, which `max_length` can
    lower, is read as overlapping windows, but `rerank` reads only its best sentences unless `windows=True`. With
    `windows=False` it is cut. `max_tokens_per_doc` is a budget for every candidate's best sentences, in place of the
    bundle's own. `strictness` replaces that of a clinical bundle.
    """
    folder = Path(bundle)
    settings: dict[str, Any] = {"threads": threads, "exact": exact, "windows": windows, "max_length": max_length}
    settings["max_tokens_per_doc"] = max_tokens_per_doc
    model = _open(folder, strictness, **settings)
    sealed = checksum(folder / MANIFEST_FILE)  # the manifest vouches for every other file
    model._reopen = partial(_reopened, str(folder.resolve()), sealed, strictness=strictness, **settings)
    return model


def _open(folder: Path, strictness: float | None, **settings: Any) -> Scorer:
    manifest = composite_manifest(folder)
    if manifest is None:
        return Model(folder, strictness=strictness, **settings)

    def part(name: str, strictness: float | None = None, **own: Any) -> Scorer:
        return _open(folder / name, strictness, **settings | own)

    return _KINDS[manifest.kind][1](manifest, part, strictness)


def composite_manifest(folder: Path) -> CompositeManifest | None:
    """None for a bundle of one model."""
    with readable(folder):
        kind = kind_of(folder)
    if kind is None:
        return None
    if kind not in _KINDS:
        raise ClinsimError(f"{folder} is a kind of bundle that this clinsim does not know. Upgrade to a newer clinsim.")
    return read_composite(folder, _KINDS[kind][0])


def model_folders(folder: Path) -> list[Path]:
    """Those of the single models in a bundle."""
    manifest = composite_manifest(folder)
    return [one for part in manifest.parts for one in model_folders(folder / part)] if manifest else [folder]


def _reopened(bundle: str, sealed: str, **settings: Any) -> Scorer:
    """Pickles name this function."""
    manifest = Path(bundle, MANIFEST_FILE)
    with readable(Path(bundle)):
        fault = "is missing" if not manifest.is_file() else "has changed" if checksum(manifest) != sealed else None
    if fault:
        raise ClinsimError(
            f"A pickled model holds only its bundle's path, and {bundle} {fault}. "
            "Put the same bundle at that path on every machine, or call clinsim.load in each worker."
        )
    return _kept(bundle, sealed, **settings)


@lru_cache(maxsize=4)
def _kept(bundle: str, sealed: str, **settings: Any) -> Scorer:
    """A pool sends the model with every task, and its worker should open the files once."""
    return load(bundle, **settings)
