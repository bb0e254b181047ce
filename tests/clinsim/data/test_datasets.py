"""Folders, splits, scales and the checks before training."""

import pytest

from clinsim.data import ReadOptions, load_dataset, load_scored, parse_scale, sample_pairs, sentence_key
from clinsim.data.sources import read_source
from clinsim.errors import ClinsimError


def sizes(dataset):
    return [len(pairs) for pairs in dataset.splits.values()]


def doses(pairs):
    return [int(first.split()[1]) for first, _ in pairs.texts]


def scored(scores):
    return "s1\ts2\tscore\n" + "".join(f"Takes {n} mg\tDose {n}\t{score}\n" for n, score in enumerate(scores))


def test_forty_pairs_are_split_the_same_way_in_every_release(write, tsv):
    dataset = load_dataset(str(write(tsv(40))))
    assert (dataset.name, dataset.scale, dataset.warnings) == ("pairs.csv", (0, 5), ())
    assert doses(dataset.test) == [1, 9, 12, 20, 23, 31, 32, 33]
    assert doses(dataset.dev) == [6, 13, 26, 27, 34, 35]
    assert sorted(doses(dataset.train) + doses(dataset.dev) + doses(dataset.test)) == list(range(40))


def test_the_order_of_rows_does_not_change_the_split(write, tsv):
    lines = tsv(50, header=False).splitlines(keepends=True)
    forward, backward = (load_dataset(str(write("".join(rows)))) for rows in (lines, lines[::-1]))
    assert doses(forward.test) == doses(backward.test)[::-1]


def test_copies_of_a_pair_stay_in_one_split(write, tsv):
    dataset = load_dataset(str(write(tsv(50) + tsv(50, header=False).upper())))
    assert dataset.warnings == (
        "Duplicate pairs, ignoring order, case and punctuation: 32 in train, 8 in dev, 10 in test.",
    )


def test_a_group_stays_in_one_split(write, tsv):
    lines = tsv(100, header=False).splitlines()
    path = write("s1\ts2\tscore\tPatient ID\n" + "".join(f"{line}\tP{n % 25}\n" for n, line in enumerate(lines)))
    dataset = load_dataset(str(path), ReadOptions(group_by="patient_id"))
    assert sizes(dataset) == [64, 16, 20]
    assert [len(set(pairs.groups)) for pairs in dataset.splits.values()] == [16, 4, 5]


@pytest.mark.parametrize("name", ["patient_id", "Subject ID", "MRN", "hadm_id", "qid"])
def test_a_column_of_ids_groups_the_splits_unasked(name, write, tsv):
    lines = tsv(100, header=False).splitlines()
    path = write(f"s1\ts2\tscore\t{name}\n" + "".join(f"{line}\t{n % 25}\n" for n, line in enumerate(lines)))
    patients = [{dose % 25 for dose in doses(pairs)} for pairs in load_dataset(str(path)).splits.values()]
    assert list(map(len, patients)) == [16, 4, 5]
    assert len({dose % 25 for dose in doses(load_dataset(str(path), ReadOptions(group_by="none")).train)}) > 16


def test_a_pair_of_two_patients_joins_their_groups_and_a_pair_of_none_is_kept(write, tsv):
    lines = tsv(101, header=False).splitlines()
    rows = [f"{line}\tP{n % 50}\tP{n % 25}\n" for n, line in enumerate(lines[:100])] + [f"{lines[100]}\t\tNA\n"]
    dataset = load_dataset(str(write("s1\ts2\tscore\tpatient_id_1\tpatient_id_2\n" + "".join(rows))))
    assert sum(len({dose % 25 for dose in doses(pairs) if dose < 100}) for pairs in dataset.splits.values()) == 25
    assert sum(sizes(dataset)) == 101


def test_a_patient_is_the_same_as_7_in_one_column_and_7_point_0_in_the_other(write):
    rows = [f"Takes {n} mg\tDose {n}\t{n % 6}\t{n}\t{n ^ 1}.0\n" for n in range(60)]
    dataset = load_dataset(str(write("s1\ts2\tscore\tpatient_id_1\tpatient_id_2\n" + "".join(rows))))
    assert sum(len({dose // 2 for dose in doses(pairs)}) for pairs in dataset.splits.values()) == 30


def test_pairs_that_a_sentence_links_stay_in_one_split(write):
    chains = "".join(f"Case {n} day {k}.\tCASE {n} DAY {k + 1}\t{(n + k) % 6}\n" for n in range(50) for k in range(3))
    dataset = load_dataset(str(write(chains)))
    assert (sizes(dataset), dataset.warnings) == ([96, 24, 30], ())


def test_pairs_that_are_all_linked_are_split_only_on_request(write):
    path = write("".join(f"Seen on day {n}.\tSeen on day {n + 1}.\t{n % 6}\n" for n in range(50)))
    with pytest.raises(ClinsimError, match=r"shared sentences link 50 of the 50 pairs.*--group-by none"):
        load_dataset(str(path))
    assert sizes(load_dataset(str(path), ReadOptions(group_by="none"))) == [32, 8, 10]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Is HIV+.", "Is HIV-."),
        ("Is HIV-", "Is HIV"),
        ("ER+/PR-", "ER-/PR+"),
        ("Culture (+)", "Culture (-)"),
        ("Base excess -2", "Base excess 2"),
        ("eGFR <60", "eGFR >60"),
        ("Takes 2.5 mg", "Takes 2-5 mg"),
    ],
)
def test_a_sign_makes_another_sentence(first, second):
    assert sentence_key(first) != sentence_key(second)


def test_case_hyphens_and_dashes_do_not():
    assert sentence_key("- Post-op day 2 -- well; HIV−.") == sentence_key("post op day 2, well. hiv-")


def test_a_column_of_other_numbers_is_not_the_score(write, read, refusal):
    path = write("s1,s2,age\nNo pain,Pain free,4\nNo rash,Has gout,1\n")
    assert "column 3 (age) holds numbers, but is not named as a score" in refusal(path)
    assert [row[2] for row in read(path, columns="s1,s2") + read(path, columns="1,2,age")] == [None, None, 4, 1]


def test_a_column_of_splits_is_followed(write, tsv):
    names = ["Train"] * 30 + ["test"] * 7 + ["validation"] * 6
    rows = "".join(f"{line}\t{name}\n" for line, name in zip(tsv(43, header=False).splitlines(), names, strict=True))
    path = str(write("s1\ts2\tscore\tsplit\n" + rows))
    assert sizes(load_dataset(path)) == [30, 6, 7]
    assert doses(load_scored(path)[0]) == list(range(30, 37))


def test_a_missing_split_is_not_replaced_by_another(tmp_path, write, tsv):
    write(tsv(10), "dev.tsv")
    with pytest.raises(ClinsimError, match="has no test split, only dev"):
        load_scored(str(tmp_path))
    assert len(load_scored(str(tmp_path), split="dev")[0]) == 10


def test_rare_labels_still_reach_every_split(write):
    dataset = load_dataset(str(write(scored([1] * 6 + [0] * 34))))
    assert [set(pairs.scores) for pairs in dataset.splits.values()] == [{0, 1}] * 3


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"train.csv": 50, "valid.csv": 10, "test.csv": 12, "README.txt": 1}, [50, 10, 12]),
        ({"My_Training.TSV": 50, "stsTest.txt": 12}, [40, 10, 12]),
        ({"train.csv": 50, "validation.csv": 12}, [40, 12, 10]),
        ({"train-00000-of-00002.csv": 30, "train-00001-of-00002.csv": 20}, [32, 8, 10]),
        ({"latest.csv": 50}, [32, 8, 10]),
    ],
)
def test_a_folder_gives_its_splits_and_the_rest_are_made(files, expected, tmp_path, write, tsv):
    for index, (name, count) in enumerate(files.items()):
        write(tsv(count, index * 100), f"ward/{name}")
    dataset = load_dataset(f"{tmp_path}/ward/")
    assert (dataset.name, sizes(dataset), dataset.warnings) == ("ward", expected, ())


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a.csv", "b.csv"], "has no files named as splits"),
        (["train.csv", "train_old.csv"], r"more than one train file \(train.csv, train_old.csv\)"),
        (["train-00000-of-00002.csv"], "has 1 of the 2 train files"),
        (["test.csv"], "has no train split"),
    ],
)
def test_an_unclear_folder_is_refused(names, message, tmp_path, write, tsv):
    for name in names:
        write(tsv(50), name)
    with pytest.raises(ClinsimError, match=message):
        load_dataset(str(tmp_path))


@pytest.mark.parametrize("stem", ["clinicalSTS2019", "clinicalSTS"])
def test_clinicalsts_takes_test_scores_from_the_gold_file(stem, tmp_path, write, tsv):
    write(tsv(50, header=False).replace("\t", " \t"), f"{stem}.train.txt")
    test = write(tsv(6, 100, header=False, scored=False), f"{stem}.test.txt")
    write("0\n1.5\n2 \n3\n4.25\n5", f"{stem}.test.gs.sim.txt")
    dataset = load_dataset(str(tmp_path))
    assert sizes(dataset) == [40, 10, 6]
    assert (doses(dataset.test), dataset.test.scores) == (list(range(100, 106)), (0, 1.5, 2, 3, 4.25, 5))
    assert load_dataset(str(tmp_path), ReadOptions(columns="1,2,3")).fingerprint == dataset.fingerprint
    assert load_scored(str(test)) == (dataset.test, (0, 5))


def test_a_gold_file_of_the_wrong_length_is_refused(write, tsv):
    write("1\n2\n", "test.gs.sim.txt")
    with pytest.raises(ClinsimError, match=r"^test.gs.sim.txt has 2 scores but test.txt has 3 pairs"):
        load_scored(str(write(tsv(3, scored=False), "test.txt")))


def test_a_skipped_row_takes_its_gold_score_with_it(write, read):
    write("1\n2\n3\n", "test.gs.sim.txt")
    path = write("No pain\tPain free\nOne cell\nNo fever\tNot febrile\n", "test.txt")
    assert read(path, skip_bad_rows=True) == [("No pain", "Pain free", 1), ("No fever", "Not febrile", 3)]


@pytest.mark.parametrize("withheld", ["s1\ts2\na b\tc d\n", scored([-1, -1]), scored(["", ""])])
def test_dev_stands_in_for_an_unscored_test_split(withheld, tmp_path, write, tsv):
    write(tsv(50), "train.tsv")
    write(tsv(12, 100), "dev.tsv")
    write(withheld, "test.tsv")
    dataset = load_dataset(str(tmp_path))
    assert (sizes(dataset), doses(dataset.test)) == ([40, 10, 12], list(range(100, 112)))
    assert dataset.warnings == (
        "The test split has no scores, so the given dev split serves as test and dev is taken from train.",
    )


def test_warnings_give_counts_but_no_text_or_path(tmp_path, write, tsv):
    write(tsv(50) + "Smith fell.\tSmith slipped.\t\n", "train.tsv")
    write(tsv(6, 100), "dev.tsv")
    write(tsv(6, 48), "test.tsv")
    write(tsv(6), "extra.tsv")
    assert load_dataset(str(tmp_path), ReadOptions(skip_bad_rows=True)).warnings == (
        "Skipped 1 of 51 rows as bad. The first is train.tsv, line 52: the score is missing.",
        "Not read, as the name gives no single split: extra.tsv.",
        "The test split shares with train: 2 pairs, 4 sentences.",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (scored([0, 5] * 5), "too few pairs: 6 train, 2 dev, 2 test"),
        (scored([3] * 50), "every score in the train split is the same"),
        (scored([""] * 50), "pairs.csv has no scores"),
        (scored([0, 5, 3] * 20 + [45]), "pairs.csv, line 62: the score is off the scale 0-5"),
        (scored([0, 1] * 20 + [-1]), "pairs.csv, line 42: the score is off the scale 0-1"),
        (scored([0, 1, -1] * 20), "pairs.csv, line 4: the score is -1, .* --scale 0-1 --skip-bad-rows"),
        (scored([0, 2.5, 5, -1] * 20), "pairs.csv, line 5: the score is -1, .* --scale 0-5 --skip-bad-rows"),
        (scored([0, 99, 5] * 20), "pairs.csv, line 3: the score is 99"),
        (scored([-3, 3] * 20), "pairs.csv, line 2: the score fits no usual scale"),
    ],
)
def test_data_unfit_for_training_is_refused(text, message, write):
    with pytest.raises(ClinsimError, match=message):
        load_dataset(str(write(text)))


def test_splits_on_different_scales_are_refused(tmp_path, write, tsv):
    write(tsv(50), "train.tsv")
    write(scored([0.1, 0.9] * 10), "test.tsv")
    with pytest.raises(ClinsimError, match=r"^test.tsv has no score above 1"):
        load_dataset(str(tmp_path))


@pytest.mark.parametrize(
    ("scores", "scale", "certain"),
    [
        ([0, 1], (0, 1), True),
        (["true", "FALSE"], (0, 1), True),
        ([0.2, 4.8], (0, 5), True),
        ([0, 4], (0, 4), False),
        ([1, 5], (0, 5), False),
        ([-0.5, 0.9], (-1, 1), False),
        ([10, 90], (0, 100), False),
    ],
)
def test_the_scale_is_inferred_and_a_doubtful_one_flagged(scores, scale, certain, write):
    source = read_source(str(write(scored(scores * 10))))
    assert (source.scale, not source.warnings) == (scale, certain)


@pytest.mark.parametrize(
    ("text", "scale"),
    [
        ("0-5", (0, 5)),
        ("0,5", (0, 5)),
        ("0:5", (0, 5)),
        ("-1-1", (-1, 1)),
        ("-5--1", (-5, -1)),
        (".5 to 2.5", (0.5, 2.5)),
    ],
)
def test_a_scale_can_be_written_several_ways(text, scale):
    assert parse_scale(text) == scale


@pytest.mark.parametrize("text", ["5", "5-0", "1-1", "0-inf", ""])
def test_a_scale_must_be_a_range(text):
    with pytest.raises(ClinsimError, match="is not a range"):
        parse_scale(text)


def test_evaluation_uses_a_single_file_whole_and_logs_skipped_rows(write, tsv, caplog):
    pairs, scale = load_scored(str(write(tsv(6) + "One cell\n")), ReadOptions(skip_bad_rows=True))
    assert (doses(pairs), scale) == (list(range(6)), (0, 5))
    assert caplog.messages[0].startswith("Skipped 1 of 7 rows")


def test_the_sample_is_marked_and_evaluated_on_its_test_split():
    dataset = load_dataset("sample")
    assert (dataset.model_labelled, dataset.scale) == (True, (0, 5))
    assert sorted(pair for pairs in dataset.splits.values() for pair in pairs.texts) == sorted(sample_pairs().texts)
    assert load_scored("sample") == (dataset.test, (0, 5))


def test_an_unknown_source_lists_the_choices():
    with pytest.raises(ClinsimError, match="one of: sample, stsb, biosses, mqp"):
        load_dataset("sts-b")
