"""The commands that put a bundle to work. Each imports its work only when chosen, so that `--help` is instant."""

import json
import os
from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import clinsim
from clinsim.cli import options as flags
from clinsim.cli.options import read_options
from clinsim.data import load_scored, read_sentences, stream_pairs
from clinsim.data.sources import SAMPLE, read_source
from clinsim.errors import ClinsimError
from clinsim.progress import notice
from clinsim.serve.limits import DEFAULT_LIMITS, Limits


def score(
    bundle: flags.BundleArgument,
    file: Annotated[Path | None, Argument(metavar="[FILE]", help="Sentence pairs, in any format.")] = None,
    pair: Annotated[tuple[str, str] | None, Option(metavar="A B", help="Two sentences, in place of FILE.")] = None,
    explain: Annotated[
        bool, Option("--explain", help="After each score, name the pair's conflicts and quote their words.")
    ] = False,
    threads: flags.ThreadsOption = 1,
    exact: flags.ExactOption = False,
    windows: flags.WindowsOption = None,
    max_tokens_per_doc: flags.MaxTokensOption = None,
    strictness: flags.StrictnessOption = None,
    columns: flags.ColumnsOption = None,
    encoding: flags.EncodingOption = None,
    skip_bad_rows: flags.SkipBadRowsOption = False,
) -> None:
    """Print one score a line, in the file's order. A row left out by --skip-bad-rows gives nan."""
    if (file is None) == (pair is None):
        raise ClinsimError('Give either a FILE of pairs or --pair "first sentence" "second sentence".')
    from clinsim.cli.scoring import print_scores

    options = read_options(columns, scale=None, encoding=encoding, skip_bad_rows=skip_bad_rows)
    model = clinsim.load(
        bundle,
        threads=threads,
        exact=exact,
        windows=windows,
        strictness=strictness,
        max_tokens_per_doc=max_tokens_per_doc,
    )
    print_scores(model, [pair] if file is None else stream_pairs(file, options), explain=explain)


def evaluate(
    bundle: flags.BundleArgument,
    data: Annotated[str | None, Option(metavar="NAME|PATH", help=flags.DATA_HELP)] = None,
    split: Annotated[str, Option(help="train, dev or test. A file with no split column is used whole.")] = "test",
    as_json: flags.JsonOption = False,
    threads: flags.ThreadsOption = 1,
    exact: flags.ExactOption = False,
    models: flags.ModelsOption = None,
    offline: flags.OfflineOption = False,
    columns: flags.ColumnsOption = None,
    scale: flags.ScaleOption = None,
    encoding: flags.EncodingOption = None,
    group_by: flags.GroupByOption = None,
    skip_bad_rows: flags.SkipBadRowsOption = False,
    search: flags.SearchOption = None,
    first_stage: flags.FirstStageOption = None,
    candidates: Annotated[int, flags.searching(min=1, metavar="N", help="First-stage hits to rerank.")] = 100,
    budget_ms: Annotated[float, flags.budget(rich_help_panel="Search")] = 300,
    write_run: Annotated[
        Path | None, flags.searching(metavar="FILE", help="Save the deadline's rankings as a TREC run.")
    ] = None,
    windows: flags.WindowsOption = None,
    max_tokens_per_doc: flags.MaxTokensOption = None,
    probes: Annotated[
        list[str] | None, Option(metavar="FILE", help="Triples to rank, or built-in for our test halves.")
    ] = None,
    strictness: flags.StrictnessOption = None,
) -> None:
    """Measure a bundle's accuracy on scored pairs, what it adds to a search, or how it ranks probes."""
    if (data is not None) + (search is not None) + bool(probes) != 1:
        raise ClinsimError("Give either --data, with scored pairs, or --search, with judged queries, or --probes.")
    if search is None and (first_stage or write_run):
        raise ClinsimError("--first-stage and --write-run are for --search. Leave them out here.")
    from clinsim.cli.evaluation import Evaluation, ProbeEvaluation, evaluate_bundle, evaluate_probes
    from clinsim.cli.scoring import showing_columns
    from clinsim.cli.search_evaluation import SearchEvaluation, evaluate_search
    from clinsim.search.loading import load_collection

    model = clinsim.load(
        bundle,
        threads=threads,
        exact=exact,
        windows=windows,
        strictness=strictness,
        max_tokens_per_doc=max_tokens_per_doc,
    )
    result: Evaluation | ProbeEvaluation | SearchEvaluation
    if data is not None:
        options = read_options(columns, scale, encoding, group_by, skip_bad_rows)
        with showing_columns():
            pairs, data_scale = load_scored(data, options, split=split, models=models, offline=offline)
        result = evaluate_bundle(model, pairs, data_scale)
        if data == SAMPLE:
            notice("The sample is model-written and model-labelled: these figures say nothing of clinical accuracy.")
    elif search is not None:
        collection = load_collection(search, first_stage, encoding, skip_bad_rows)
        result = evaluate_search(
            model, collection, split=split, candidates=candidates, budget_ms=budget_ms, run_file=write_run
        )
    else:
        result = evaluate_probes(model, probes or (), encoding)
    print(result.model_dump_json() if as_json else result.describe())


def bench(
    bundle: flags.BundleArgument,
    data: Annotated[str, Option(metavar="NAME|PATH", help=flags.DATA_HELP)] = "sample",
    budget_ms: Annotated[float, flags.budget()] = 300,
    threads: Annotated[int, Option(min=1, metavar="N", help="Cores to time on. Reports use one.")] = 1,
    exact: flags.ExactOption = False,
    as_json: flags.JsonOption = False,
    models: flags.ModelsOption = None,
    offline: flags.OfflineOption = False,
    columns: flags.ColumnsOption = None,
    scale: flags.ScaleOption = None,
    encoding: flags.EncodingOption = None,
    group_by: flags.GroupByOption = None,
    skip_bad_rows: flags.SkipBadRowsOption = False,
) -> None:
    """Check that a bundle is whole and computes correctly on this machine, then time it here."""
    from clinsim.cli.benchmark import bench_bundle, pairs_to_time

    options = read_options(columns, scale, encoding, group_by, skip_bad_rows)
    pairs = pairs_to_time(data, options, models=models, offline=offline)
    result = bench_bundle(bundle, pairs, budget_ms=budget_ms, threads=threads, exact=exact)
    print(result.model_dump_json() if as_json else result.describe())


def rerank(
    bundle: flags.BundleArgument,
    file: Annotated[Path, Argument(metavar="FILE", help="One candidate a line, in the first stage's order.")],
    query: Annotated[str, Option(metavar="TEXT", help="The sentence to compare each candidate with.")],
    top_k: Annotated[int | None, Option(min=1, metavar="N", help="Print only the best N.")] = None,
    budget_ms: flags.DeadlineOption = None,
    depth: Annotated[
        int | None, Option(min=1, metavar="N", help="The most that the model, or a cascade's slow one, reads.")
    ] = None,
    show_text: Annotated[bool, Option("--show-text", help="Print each candidate's text too.")] = False,
    threads: flags.ThreadsOption = 1,
    exact: flags.ExactOption = False,
    encoding: flags.EncodingOption = None,
    windows: flags.WindowsOption = None,
    max_tokens_per_doc: flags.MaxTokensOption = None,
    strictness: flags.StrictnessOption = None,
) -> None:
    """Print each candidate's index (its line, counted from 0) and score, best first. One not reached has nan."""
    from clinsim.cli.scoring import print_ranking

    lines = read_sentences(file, encoding, keep_blank=True)
    if not any(lines):
        raise ClinsimError(f"{file} has no candidates. Put one on each line.")
    model = clinsim.load(
        bundle,
        threads=threads,
        exact=exact,
        windows=windows,
        strictness=strictness,
        max_tokens_per_doc=max_tokens_per_doc,
    )
    print_ranking(model, query, lines, top_k=top_k, budget_ms=budget_ms, depth=depth, show_text=show_text)


def dedupe(
    bundle: flags.BundleArgument,
    file: Annotated[Path, Argument(metavar="FILE", help="One text a line, or a table in any format.")],
    threshold: Annotated[
        float | None,
        Option(metavar="X", help="The score from which two texts are near, on the bundle's scale.", show_default=False),
    ] = None,
    out: Annotated[Path | None, Option(metavar="FILE.csv", help="Save the rows, in place of printing them.")] = None,
    apart: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Save the near pairs that were kept apart, with the reason.")
    ] = None,
    within: Annotated[
        str | None, Option(metavar="COLUMN", help="Compare only rows that share this column, such as a patient's id.")
    ] = None,
    threads: flags.ThreadsOption = 1,
    exact: flags.ExactOption = False,
    columns: Annotated[
        str | None,
        Option(metavar="TEXT[,ID]", help="Names, or positions from 1.", rich_help_panel="Reading data"),
    ] = None,
    encoding: flags.EncodingOption = None,
) -> None:
    """Print each row as CSV, with its group of duplicates. No group holds two texts that conflict."""
    from clinsim.cli.dedupe import check_outputs, dedupe_rows
    from clinsim.search.rows import read_rows

    rows = read_rows(file, encoding, columns, within)
    check_outputs(file, out, apart)
    dedupe_rows(clinsim.load(bundle, threads=threads, exact=exact), rows, threshold, out, apart)


def serve(
    bundle: flags.BundleArgument,
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free port.")] = 8000,
    host: Annotated[str, Option(metavar="ADDRESS", help="The address to listen on.")] = "127.0.0.1",
    api_key: Annotated[
        str | None, Option(metavar="KEY", help="Require this bearer token. $CLINSIM_API_KEY keeps it out of `ps`.")
    ] = None,
    no_auth: Annotated[
        bool, Option("--no-auth", help="Serve with no key on an address that other machines can reach.")
    ] = False,
    budget_ms: flags.DeadlineOption = None,
    threads: flags.ThreadsOption = 1,
    exact: flags.ExactOption = False,
    max_body_bytes: Annotated[
        int, Option(min=1, metavar="N", help="A larger request gets 413.")
    ] = DEFAULT_LIMITS.body_bytes,
    max_candidates: Annotated[
        int, Option(min=1, metavar="N", help="A request with more documents or pairs gets 422.")
    ] = DEFAULT_LIMITS.candidates,
    max_queue: Annotated[
        int, Option(min=0, metavar="N", help="Requests that may wait behind those being scored. More get 503.")
    ] = DEFAULT_LIMITS.queue,
    max_connections: Annotated[
        int, Option(min=1, metavar="N", help="Past this, the connection silent for longest is closed.")
    ] = DEFAULT_LIMITS.connections,
    keep_alive: Annotated[
        int, Option(min=1, metavar="SECONDS", help="How long an idle connection is kept. Set it above your proxy's.")
    ] = DEFAULT_LIMITS.keep_alive_seconds,
    keep_unscored: Annotated[
        bool,
        Option(
            "--keep-unscored/--drop-unscored",
            help="Whether Cohere's routes return, last, the documents that a deadline left unscored.",
        ),
    ] = True,
    workers: Annotated[
        int, Option(min=1, metavar="N", help="Processes that score, each with its own copy of the model.")
    ] = 1,
    windows: flags.WindowsOption = None,
    max_tokens_per_doc: flags.MaxTokensOption = None,
    strictness: flags.StrictnessOption = None,
) -> None:
    """Serve a bundle over HTTP: scores, reranking for Cohere's and TEI's clients, and embeddings for OpenAI's."""
    from clinsim.serve.launch import API_KEY_VARIABLE, run_server

    run_server(
        partial(
            clinsim.load,
            bundle,
            threads=threads,
            exact=exact,
            windows=windows,
            strictness=strictness,
            max_tokens_per_doc=max_tokens_per_doc,
        ),
        host=host,
        port=port,
        api_key=os.environ.get(API_KEY_VARIABLE) if api_key is None else api_key,
        no_auth=no_auth,
        limits=Limits(
            body_bytes=max_body_bytes,
            candidates=max_candidates,
            queue=max_queue,
            connections=max_connections,
            keep_alive_seconds=keep_alive,
        ),
        budget_ms=budget_ms,
        keep_unscored=keep_unscored,
        workers=workers,
    )


def data(
    source: Annotated[str, Argument(metavar="NAME|PATH", help=flags.DATA_HELP)],
    jsonl: Annotated[bool, Option("--jsonl", help="Print the pairs themselves, one JSON object a line.")] = False,
    models: flags.ModelsOption = None,
    offline: flags.OfflineOption = False,
    columns: flags.ColumnsOption = None,
    scale: flags.ScaleOption = None,
    encoding: flags.EncodingOption = None,
    group_by: flags.GroupByOption = None,
    skip_bad_rows: flags.SkipBadRowsOption = False,
) -> None:
    """Show how a data set is read: columns, splits, scale, duplicates. No sentence is printed without --jsonl."""
    from clinsim.data.summary import summarize

    options = read_options(columns, scale, encoding, group_by, skip_bad_rows)
    summary = summarize(read_source(source, options, models=models, offline=offline))
    if not jsonl:
        print("\n".join(summary.lines()))
        return
    for record in summary.records():
        print(json.dumps(record))
    for line in summary.notices():
        notice(line)
