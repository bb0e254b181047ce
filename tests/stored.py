"""The bundles of every stored sample, so that a test of all kinds of bundle takes in each new one."""

import json
import tarfile
from functools import cache
from pathlib import Path

SAMPLES = sorted((Path(__file__).parent / "formats").glob("*v[0-9]*.tar.xz"))


def unpack(folder):
    for sample in SAMPLES:
        with tarfile.open(sample) as archive:
            bundles = [member for member in archive if "/bundles/" in member.name]
            archive.extractall(folder / sample.name.removesuffix(".tar.xz"), bundles, filter="data")


@cache
def kinds(folder):
    """One bundle for each way of scoring."""
    found = {}
    for path in sorted(folder.glob("*/run/bundles/*/manifest.json"), reverse=True):
        manifest = json.loads(path.read_text())
        parts = [name for name in ("cosine", "head", "clinical", "prompts", "max_tokens_per_doc") if manifest.get(name)]
        found.setdefault("+".join([manifest.get("kind", "model"), *parts]), path.parent)
    assert {"model", "model+cosine", "cascade", "ensemble"} < found.keys()
    return found
