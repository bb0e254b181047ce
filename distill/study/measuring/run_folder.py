"""The run folder: report, results, predictions and copies of the bundles. It needs nothing else to be read."""

import errno
import fcntl
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from clinsim.errors import is_full_disk
from clinsim.evaluation.resamples import Resamples
from clinsim.files import flush
from clinsim.report.clinical_tables import set_title
from clinsim.report.search_advice import card_figures
from clinsim.report.wording import wording
from clinsim.results import ALL_KINDS, Point, Results
from clinsim.runtime.card import write_card
from clinsim.runtime.manifest import read_manifest, write_manifest
from distill.study.measuring.points import Measured, scores_on_test
from distill.study.measuring.predictions import write_predictions
from distill.study.planning.destination import RUN_MARKER, check_out
from distill.study.steps.ladder import NOTE_FILE
from export.cascade import write_cascade

_DRAFT = ".draft"


def write_run(results: Results, measured: Sequence[Measured], resamples: Resamples, out: Path) -> None:
    """Builds everything aside, then swaps it in with `results.json` last. Files that the user added are left alone."""
    from clinsim.report import write_report

    check_out(out)
    out.mkdir(parents=True, exist_ok=True)
    with (out / RUN_MARKER).open("a") as marker:
        fcntl.flock(marker, fcntl.LOCK_EX)  # two runs may have the same --out
        draft = out / _DRAFT
        shutil.rmtree(draft, ignore_errors=True)
        try:
            (draft / "bundles").mkdir(parents=True)
            for one in measured:
                if one.point.bundle and one.bundle_source:
                    folder = Path(shutil.copytree(one.bundle_source, draft / one.point.bundle))
                    (folder / NOTE_FILE).unlink(missing_ok=True)
                    if one.origin:
                        write_manifest(read_manifest(folder).model_copy(update={"origin": one.origin}), folder)
                    write_card(folder, read_manifest(folder), _card_figures(one.point, results))
                elif one.point.bundle and one.split and one.origin:
                    fast, slow, folder = (draft / "bundles" / name for name in (*one.point.members, one.point.id))
                    write_cascade(fast, slow, one.split, one.origin, folder, _card_figures(one.point, results))
            write_predictions(results, scores_on_test(measured), draft)
            resamples.save(draft)
            write_report(results, draft)
            (draft / "results.json").write_text(results.model_dump_json(indent=1) + "\n", encoding="utf-8")
            flush(draft)
            _swap_in(draft, out)
        except OSError as error:
            if is_full_disk(error):  # a failed copy names its source, which may be on another disk
                raise OSError(errno.ENOSPC, "No space left on device", str(out)) from error
            raise
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _swap_in(draft: Path, out: Path) -> None:
    (out / "results.json").unlink(missing_ok=True)
    marker = out / RUN_MARKER
    written = sorted(path.relative_to(draft).as_posix() for path in draft.rglob("*") if path.is_file())
    earlier = marker.read_text().splitlines()
    marker.write_text("".join(f"{name}\n" for name in sorted({*earlier, *written})))
    for name in set(earlier) - set(written):
        if (out / name).resolve().is_relative_to(out.resolve()):
            (out / name).unlink(missing_ok=True)
            with suppress(OSError):
                (out / name).parent.rmdir()
    for name in sorted(written, key=lambda name: name == "results.json"):
        (out / name).parent.mkdir(parents=True, exist_ok=True)
        (draft / name).replace(out / name)
    marker.write_text("".join(f"{name}\n" for name in written))


def _card_figures(point: Point, results: Results) -> dict[str, str]:
    if results.first_stage:
        return card_figures(point, results)
    words = wording(results)
    figures = {
        f"{words.pearson} on {split} ({results.data.rows[split]:,} pairs)": f"{metrics.pearson:.3f}"
        for split, metrics in (("dev", point.bundle_dev), ("test", point.bundle_test))
        if metrics.pearson is not None
    }
    if point.bundle_test.query_spearman is not None:
        figures["Spearman with the teacher within a test query"] = f"{point.bundle_test.query_spearman:.3f}"
    figures["Mean squared error on test"] = f"{point.bundle_test.mse:.3f}"
    for probed in point.probes:
        if probed.split == "test":
            figures[f"Model-written probes ranked wrongly: {probed.kind}"] = f"{probed.bundle_wrong} of {probed.count}"
    for name, probed_set in point.probe_sets.items():
        for probed in probed_set:
            if (probed.kind, probed.split) == (ALL_KINDS, "test"):
                figures[f"Ranked wrongly: {set_title(name)}"] = f"{probed.bundle_wrong} of {probed.count}"
    figures[f"Pairs scored in {results.budget_ms:g} ms"] = f"{point.pairs_in_budget:,.1f}"
    if point.rerank_in_budget is not None:
        figures[f"Candidates reranked in {results.budget_ms:g} ms (p95)"] = f"{point.rerank_in_budget:,}"
    return figures | {"Timed on": f"one core of {results.machine.cpu}"}
