import json

import typer
from typer.testing import CliRunner

from clinsim.cli.commands import data


def run(*arguments):
    app = typer.Typer()
    app.command()(data)
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_the_summary_shows_what_was_understood_and_no_sentence(tmp_path, write, tsv):
    write(tsv(30), "ward/train.tsv")
    write(tsv(6, 30, header=False), "ward/dev.tsv")
    write(tsv(6, 29).replace("\t", ";"), "ward/test.csv")
    assert run(tmp_path / "ward").splitlines() == [
        "ward",
        "  train.tsv: 30 pairs; tab-separated, utf-8",
        "    sentences: column 1 (sentence1) and column 2 (sentence2); score: column 3 (score)",
        "  dev.tsv: 6 pairs; tab-separated, utf-8",
        "    sentences: column 1 and column 2; score: column 3; no header",
        "  test.csv: 6 pairs; semicolon-separated, utf-8",
        "    sentences: column 1 (sentence1) and column 2 (sentence2); score: column 3 (score)",
        "",
        "Split      pairs   groups  duplicates  words in a sentence (least, median, most)",
        "train         30        -           0  4, 4, 4",
        "dev            6        -           0  4, 4, 4",
        "test           6        -           0  4, 4, 4",
        "",
        "Scale: 0-5 (inferred)",
        *(f"             {score}        7  {'#' * 40}" for score in range(6)),
        "",
        "Shared between      pairs  sentences",
        "dev and train           0          0",
        "test and train          1          2",
        "test and dev            5         10",
        "",
        "Warning: The test split shares with train: 1 pair, 2 sentences.",
        "Warning: The test split shares with dev: 5 pairs, 10 sentences.",
    ]


def test_each_score_falls_in_the_bin_that_it_starts(write):
    path = write("".join(f"Day {n}\tWeek {n}\t{n / 20}\n" for n in range(21)))
    bins = [line.split()[:4] for line in run(path).splitlines() if "#" in line]
    assert bins == [[f"{n / 10:g}", "to", f"{(n + 1) / 10:g}", "3" if n == 9 else "2"] for n in range(10)]


def test_a_file_unfit_for_training_is_shown_and_then_explained(write, tsv):
    lines = run(write(tsv(3, scored=False))).splitlines()
    assert lines[1] == "  pairs.csv: 3 pairs; tab-separated, utf-8"
    assert lines[-1].startswith("Training would be refused: pairs.csv has no scores.")


def test_jsonl_gives_every_pair_in_order_with_its_split(write, tsv):
    records = [json.loads(line) for line in run(write(tsv(50)), "--jsonl").splitlines()]
    assert [record["sentence1"] for record in records] == [f"Takes {n} mg daily." for n in range(50)]
    assert [sum(record["split"] == split for record in records) for split in ("train", "dev", "test")] == [32, 8, 10]


def test_flags_reach_the_reader(write):
    path = write("Боли нет,Без боли,7,2\nОдна\n".encode("cp1251"))
    flags = ["--columns", "2,1,3", "--scale", "1-7", "--encoding", "cp1251", "--group-by", "4", "--skip-bad-rows"]
    first = run(path, "--jsonl", *flags).splitlines()[0]
    assert json.loads(first) == {"split": "all", "sentence1": "Без боли", "sentence2": "Боли нет", "score": 7}
