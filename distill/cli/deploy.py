"""The commands that put a bundle to work. They all run in the light install."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from clinsim.errors import ClinsimError
from clinsim.serve.limits import DEFAULT_LIMITS, Limits
from distill.cli.options import (
    SEARCH_PANEL,
    ColumnsOption,
    EncodingOption,
    FirstStageOption,
    GroupByOption,
    ScaleOption,
    SearchOption,
    SkipBadRowsOption,
    read_options,
)

_API_KEY_VARIABLE = "CLINSIM_API_KEY"
_DATA_HELP = "A file, a folder of splits, sample, stsb, biosses, mqp or hf:ID."

BundleArgument = Annotated[Path, typer.Argument(metavar="BUNDLE", help="A folder under a run's bundles/.")]
ThreadsOption = Annotated[int, typer.Option(min=1, metavar="N", help="CPU threads to score on.")]
ExactOption = Annotated[
    bool, typer.Option("--exact", help="Score one input at a time, so that batch mates cannot move a score. Slower.")
]
WindowsOption = Annotated[
    bool, typer.Option("--windows", help="Read a long candidate as overlapping windows, and give it their best score.")
]
StrictnessOption = Annotated[
    float | None,
    typer.Option(metavar="X", help="How much conflicts cost in a clinical bundle, from 0.", show_default="its own"),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
DataOption = Annotated[str, typer.Option(metavar="NAME|PATH", help=_DATA_HELP)]
ModelsOption = Annotated[Path | None, typer.Option(metavar="DIR", help="A folder made by `distill fetch`.")]
OfflineOption = Annotated[bool, typer.Option("--offline", help="Never download.")]
DeadlineOption = Annotated[
    float | None, typer.Option(metavar="MS", help="Stop scoring candidates at this deadline. By default there is none.")
]


def score(
    bundle: BundleArgument,
    file: Annotated[Path | None, typer.Argument(metavar="[FILE]", help="Sentence pairs, in any format.")] = None,
    pair: Annotated[
        tuple[str, str] | None, typer.Option(metavar="A B", help="Two sentences, in place of FILE.")
    ] = None,
    explain: Annotated[
        bool, typer.Option("--explain", help="After each score, name the pair's conflicts and quote their words.")
    ] = False,
    threads: ThreadsOption = 1,
    exact: ExactOption = False,
    strictness: StrictnessOption = None,
    columns: ColumnsOption = None,
    encoding: EncodingOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Print one score a line, in the file's order. A row left out by --skip-bad-rows gives nan."""
    if (file is None) == (pair is None):
        raise ClinsimError('Give either a FILE of pairs or --pair "first sentence" "second sentence".')
    from clinsim.data import stream_pairs
    from clinsim.runtime import load
    from distill.cli.scoring import print_scores

    options = read_options(columns, None, encoding, skip_bad_rows=skip_bad_rows)
    model = load(bundle, threads, exact=exact, strictness=strictness)
    print_scores(model, [pair] if file is None else stream_pairs(file, options), explain)


def evaluate(
    bundle: BundleArgument,
    data: Annotated[str | None, typer.Option(metavar="NAME|PATH", help=_DATA_HELP)] = None,
    split: Annotated[str, typer.Option(help="train, dev or test. A single file is used whole.")] = "test",
    as_json: JsonOption = False,
    threads: ThreadsOption = 1,
    exact: ExactOption = False,
    models: ModelsOption = None,
    offline: OfflineOption = False,
    columns: ColumnsOption = None,
    scale: ScaleOption = None,
    encoding: EncodingOption = None,
    group_by: GroupByOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
    search: SearchOption = None,
    first_stage: FirstStageOption = None,
    candidates: Annotated[
        int, typer.Option(min=1, metavar="N", help="First-stage hits to rerank.", rich_help_panel=SEARCH_PANEL)
    ] = 100,
    budget_ms: Annotated[
        float, typer.Option(metavar="MS", help="The time allowed for one query.", rich_help_panel=SEARCH_PANEL)
    ] = 300,
    write_run: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Save the deadline's rankings as a TREC run.", rich_help_panel=SEARCH_PANEL),
    ] = None,
    windows: WindowsOption = False,
    probes: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Triples to rank, or built-in for our test halves.")
    ] = None,
    strictness: StrictnessOption = None,
) -> None:
    """Measure a bundle's accuracy on scored pairs, what it adds to a search, or how it ranks probes."""
    if (data is not None) + (search is not None) + bool(probes) != 1:
        raise ClinsimError("Give either --data, with scored pairs, or --search, with judged queries, or --probes.")
    if search is None and (first_stage or write_run or windows):
        raise ClinsimError("--first-stage, --write-run and --windows are for --search. Leave them out here.")
    _check_budget(budget_ms)
    from clinsim.data import load_scored
    from clinsim.data.sources import SAMPLE
    from clinsim.progress import notice
    from clinsim.runtime import load
    from distill.cli.evaluation import evaluate_bundle
    from distill.cli.scoring import showing_columns

    model = load(bundle, threads, exact=exact, windows=windows, strictness=strictness)
    if probes:
        from distill.cli.probing import evaluate_probes

        ranked = evaluate_probes(model, probes)
        print(ranked.model_dump_json() if as_json else ranked.describe())
        return
    if search is not None:
        from clinsim.search.loading import load_collection
        from distill.cli.search_evaluation import SearchOptions, evaluate_search

        collection = load_collection(search, first_stage, encoding, skip_bad_rows)
        measured = evaluate_search(model, collection, SearchOptions(split, candidates, budget_ms, write_run))
        print(measured.model_dump_json() if as_json else measured.describe())
        return
    assert data is not None
    options = read_options(columns, scale, encoding, group_by, skip_bad_rows)
    with showing_columns():
        scored = load_scored(data, options, split=split, models=models, offline=offline)
    evaluation = evaluate_bundle(model, *scored)
    if data == SAMPLE:
        notice("The sample is model-written and model-labelled: these figures say nothing of clinical accuracy.")
    print(evaluation.model_dump_json() if as_json else evaluation.describe())


def bench(
    bundle: BundleArgument,
    data: DataOption = "sample",
    budget_ms: Annotated[float, typer.Option(metavar="MS", help="The time allowed for one query.")] = 300,
    threads: Annotated[int, typer.Option(min=1, metavar="N", help="Cores to time on. Reports use one.")] = 1,
    exact: ExactOption = False,
    as_json: JsonOption = False,
    models: ModelsOption = None,
    offline: OfflineOption = False,
    columns: ColumnsOption = None,
    scale: ScaleOption = None,
    encoding: EncodingOption = None,
    group_by: GroupByOption = None,
    skip_bad_rows: SkipBadRowsOption = False,
) -> None:
    """Check that a bundle is whole and computes correctly on this machine, then time it here."""
    _check_budget(budget_ms)
    from distill.cli.benchmark import bench_bundle, pairs_to_time

    pairs = pairs_to_time(data, read_options(columns, scale, encoding, group_by, skip_bad_rows), models, offline)
    result = bench_bundle(bundle, pairs, budget_ms, threads, exact)
    print(result.model_dump_json() if as_json else result.describe())


def rerank(
    bundle: BundleArgument,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="One candidate a line, in the first stage's order.")],
    query: Annotated[str, typer.Option(metavar="TEXT", help="The sentence to compare each candidate with.")],
    top_k: Annotated[int | None, typer.Option(min=1, metavar="N", help="Print only the best N.")] = None,
    budget_ms: DeadlineOption = None,
    show_text: Annotated[bool, typer.Option("--show-text", help="Print each candidate's text too.")] = False,
    threads: ThreadsOption = 1,
    exact: ExactOption = False,
    encoding: EncodingOption = None,
    windows: WindowsOption = False,
    strictness: StrictnessOption = None,
) -> None:
    """Print each candidate's index (its line, counted from 0) and score, best first."""
    _check_budget(budget_ms)
    from clinsim.data import read_sentences
    from clinsim.runtime import load
    from distill.cli.scoring import print_ranking

    lines = read_sentences(file, encoding, keep_blank=True)
    if not any(lines):
        raise ClinsimError(f"{file} has no candidates. Put one on each line.")
    model = load(bundle, threads, exact=exact, windows=windows, strictness=strictness)
    print_ranking(model, query, lines, top_k, budget_ms, show_text)


def serve(
    bundle: BundleArgument,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8000,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    api_key: Annotated[
        str | None,
        typer.Option(metavar="KEY", help=f"Require this bearer token. ${_API_KEY_VARIABLE} keeps it out of `ps`."),
    ] = None,
    budget_ms: DeadlineOption = None,
    threads: ThreadsOption = 1,
    exact: ExactOption = False,
    max_body_bytes: Annotated[
        int, typer.Option(min=1, metavar="N", help="A larger request gets 413.")
    ] = DEFAULT_LIMITS.body_bytes,
    max_candidates: Annotated[
        int, typer.Option(min=1, metavar="N", help="A request with more documents or pairs gets 422.")
    ] = DEFAULT_LIMITS.candidates,
    max_queue: Annotated[
        int, typer.Option(min=0, metavar="N", help="Requests that may wait behind those being scored. More get 503.")
    ] = DEFAULT_LIMITS.queue,
    max_connections: Annotated[
        int, typer.Option(min=1, metavar="N", help="Past this, the connection silent for longest is closed.")
    ] = DEFAULT_LIMITS.connections,
    keep_unscored: Annotated[
        bool,
        typer.Option("--keep-unscored", help="Have /v2/rerank return, last, the documents that a deadline left out."),
    ] = False,
    workers: Annotated[
        int, typer.Option(min=1, metavar="N", help="Processes that score, each with its own copy of the model.")
    ] = 1,
    windows: WindowsOption = False,
    strictness: StrictnessOption = None,
) -> None:
    """Serve a bundle over HTTP: scores, reranking for Cohere's and TEI's clients, and embeddings for OpenAI's."""
    _check_budget(budget_ms)
    from clinsim.runtime import load
    from clinsim.serve.launch import require_extra, run_server

    require_extra()
    key = os.environ.get(_API_KEY_VARIABLE) if api_key is None else api_key
    limits = Limits(max_body_bytes, max_candidates, max_queue, connections=max_connections)
    open_model = partial(load, bundle, threads, exact=exact, windows=windows, strictness=strictness)
    run_server(open_model, host, port, key, limits, budget_ms, keep_unscored=keep_unscored, workers=workers)


def _check_budget(budget_ms: float | None) -> None:
    if budget_ms is not None and not 0 < budget_ms < float("inf"):
        raise ClinsimError(f"--budget-ms must be a number above 0, not {budget_ms:g}.")
