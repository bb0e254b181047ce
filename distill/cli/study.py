"""`distill run`, `fetch` and `report`."""

import atexit
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from clinsim.cli.options import (
    ColumnsOption,
    EncodingOption,
    FirstStageOption,
    GroupByOption,
    ScaleOption,
    SearchOption,
    SkipBadRowsOption,
    read_options,
)
from clinsim.errors import ClinsimError
from clinsim.progress import notice

if TYPE_CHECKING:
    from distill.config import StudyConfig

FETCH_HELP = "Download what a study needs into --to DIR. It takes the flags of `run`, which then needs no network."

_NOT_SETTINGS = ("config", "dry_run", "to")


def option(help_text: str, metavar: str | None = None, default: str | bool = False) -> Any:
    return typer.Option(help=help_text, metavar=metavar, show_default=default)


VerifierOption = Annotated[
    str | None, option("Your own inference model: a hub id, a folder or a bundle.", "MODEL", "nli-deberta-v3-xsmall")
]


def study(
    context: typer.Context,
    teacher: Annotated[
        list[str] | None,
        option("clinicalbert, biobert, bluebert, minilm, a hub id, a folder, or none.", "NAME", "clinicalbert"),
    ] = None,
    trained_teacher: Annotated[
        list[str] | None,
        option("A cross-encoder, sentence encoder or bundle that teaches as it is. It needs no labels.", "HUB_ID|DIR"),
    ] = None,
    teacher_pairs: Annotated[
        int | None, option("Further pairs for a cross-encoder to score.", "N", "by effort and data")
    ] = None,
    student: Annotated[
        list[str] | None,
        option("bilstm, tinybert, tower, static, matcher, all or none.", "NAME", "all; at quick effort, the first two"),
    ] = None,
    baseline: Annotated[
        list[str] | None, option("cnn, biosentvec, biobert, bluebert, clinicalbert, forest, ensemble or all.", "NAME")
    ] = None,
    peer: Annotated[
        list[str] | None, option("Another tool to measure: optimum, sentence-transformers, model2vec or all.", "NAME")
    ] = None,
    peer_python: Annotated[Path | None, option("The Python that has the peers installed.", "FILE", "this one")] = None,
    data: Annotated[
        str | None, option("A file, a folder of splits, stsb, mqp or hf:ID.", "NAME|PATH", "sample")
    ] = None,
    search: SearchOption = None,
    first_stage: FirstStageOption = None,
    also_test: Annotated[
        list[str] | None, option("Another scored set to test on, such as biosses.", "NAME|PATH")
    ] = None,
    probes: Annotated[list[str] | None, option("Your own probes, to report beside the built-in ones.", "FILE")] = None,
    lexicon: Annotated[
        list[str] | None, option("Your own drugs, abbreviations and synonyms, for the clinical bundles.", "FILE")
    ] = None,
    effort: Annotated[str | None, option("quick, standard or full.", "LEVEL", "standard")] = None,
    seeds: Annotated[int | None, option("Runs of each baseline and student.", "N", "1")] = None,
    budget_ms: Annotated[float | None, option("The time allowed for reranking.", "MS", "300")] = None,
    candidates: Annotated[int | None, option("Candidates to rerank within the budget.", "N", "100")] = None,
    prune: Annotated[
        str | None,
        option(
            "Also prune each transformer to these sizes, or none. 3 keeps a third of the work.", "N,N", "with no labels"
        ),
    ] = None,
    text: Annotated[
        list[str] | None,
        option(
            "Unlabelled sentences, one a line: for the students, and with no --data for dev and test too.", "FILE|DIR"
        ),
    ] = None,
    controls: Annotated[bool | None, option("Train each student's twin that has no teacher.", None, "controls")] = None,
    clinical: Annotated[
        bool | None, option("Also give each model word lists and a conflict head.", None, "with labelled pairs")
    ] = None,
    verify: Annotated[
        bool | None, option("Also give each an inference model that reads its best pairs.", None, "with labelled pairs")
    ] = None,
    verifier: VerifierOption = None,
    stand_in: Annotated[bool | None, option("Swap a checkpoint that cannot be had for a public one.")] = None,
    path: Annotated[
        list[str] | None, option("Your copy of a named checkpoint, glove, biosentvec, or a lexicon.", "NAME=PATH")
    ] = None,
    device: Annotated[str | None, option("Where to train: auto, cpu, cuda, cuda:N or mps.", "NAME", "auto")] = None,
    ray: Annotated[str | None, option("Run the steps on Ray: local, or a cluster's address.", "ADDRESS")] = None,
    config: Annotated[Path | None, option("A study in YAML. Flags override it.", "FILE")] = None,
    out: Annotated[Path | None, option("The run folder.", "DIR", "runs/DATA-TEACHER-EFFORT")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the steps and their times, and stop.")] = False,
    models: Annotated[Path | None, option("A folder made by `distill fetch`.", "DIR")] = None,
    offline: Annotated[bool | None, option("Open no connection.")] = None,
    show_text: Annotated[bool | None, option("Put the sentences of the worst pairs in the report.")] = None,
    to: Annotated[Path | None, typer.Option(hidden=True)] = None,
    columns: ColumnsOption = None,
    scale: ScaleOption = None,
    encoding: EncodingOption = None,
    group_by: GroupByOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Train a teacher, distil it, export and quantize every model, time them on one core, and write the report."""
    study_config = config_from(context.params)
    if (context.info_name == "fetch") != (to is not None):
        raise ClinsimError("`distill fetch` needs --to DIR, and only it takes that flag. A run writes to --out.")
    if to is not None:
        from distill.study.planning.starts import fetch_study

        fetch_study(study_config, to, context.obj)
        print(f"Carry {to} to the other machine, and add there: --models {to} --offline")
    else:
        conduct(study_config, context.obj, dry_run)


def conduct(study_config: "StudyConfig", command: list[str], dry_run: bool) -> None:
    """Runs a study and prints its summary, or prints its steps."""
    from distill.entry import check_study, run_checked

    inputs = check_study(study_config, command)
    if dry_run:
        from distill.study.running.runner import Runner

        runner = Runner(study_config, inputs)
        runner.check_checkpoints()
        print("\n".join(runner.forecast.lines()))
        return
    try:
        outcome = run_checked(study_config, inputs)
    except KeyboardInterrupt:
        notice("\nStopped. The same command goes on from here.")
        raise typer.Exit(130) from None
    _summarize(outcome.folder)
    raise typer.Exit(1 if outcome.failures else 0)


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN_DIR", help="The --out folder of a finished run.")],
    retime: Annotated[bool, typer.Option("--retime", help="Time the run's bundles again, on this machine.")] = False,
    data: Annotated[str | None, option("With --retime: the run's own data.", "NAME|PATH")] = None,
    out: Annotated[Path | None, option("With --retime or --only: the new folder.", "DIR")] = None,
    only: Annotated[str | None, option("Keep only these points or models in figures and tables.", "ID,ID")] = None,
    models: Annotated[Path | None, option("With --retime: a folder made by `distill fetch`.", "DIR")] = None,
    offline: Annotated[bool, typer.Option("--offline", help="Open no connection.")] = False,
    columns: ColumnsOption = None,
    scale: ScaleOption = None,
    encoding: EncodingOption = None,
    group_by: GroupByOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Rebuild a run's report from its results.json alone, or with --retime choose again on this machine."""
    from clinsim.data import load_dataset
    from distill.outputs import Destination, Study, rewriting_report, writing_excerpt
    from distill.report import write_report
    from distill.results import read_results

    results = read_results(run)
    if only is not None:
        if retime or data or not out:
            raise ClinsimError("--only writes a second report. Give it --out DIR, and neither --retime nor --data.")
        with writing_excerpt(out, Study.of(results)) as draft:
            write_report(results, draft, [name.strip() for name in only.split(",") if name.strip()])
        print(f"Report: {out / 'report.html'}")
        return
    if retime and data and out:
        from distill.tasks.retime import retime_run

        Destination(out, Study.of(results)).folder()
        options = read_options(columns, scale, encoding, group_by, skip_bad_rows)
        retime_run(results, run, load_dataset(data, options, models=models, offline=offline), out)
    elif retime or data or out:
        raise ClinsimError("--retime, --data and --out go together. Give all three, or none to rebuild in place.")
    else:
        with rewriting_report(run) as draft:
            write_report(results, draft)
    _summarize(out or run)


def _summarize(run: Path) -> None:
    from distill.report import print_summary
    from distill.results import read_results

    print_summary(read_results(run), run)


def config_from(flags: dict[str, Any]) -> "StudyConfig":
    gc.set_threshold(50_000)  # the default spends a second or more on the objects that PyTorch's import makes
    atexit.register(gc.freeze)  # and as long again on the way out
    from distill.config import StudyConfig

    given = {name: value for name, value in flags.items() if name not in _NOT_SETTINGS and value not in (None, (), [])}
    if not given["skip_bad_rows"]:
        del given["skip_bad_rows"]  # it has no negative form, so False means that it was not given
    if "path" in given:
        for item in given["path"]:
            if not item.partition("=")[2]:
                raise ClinsimError(
                    f"--path {item} needs the form NAME=PATH, such as clinicalbert=models/Bio_ClinicalBERT."
                )
        given["path"] = dict(item.split("=", 1) for item in given["path"])
    return StudyConfig.from_file(flags["config"], **given) if flags["config"] else StudyConfig(**given)
