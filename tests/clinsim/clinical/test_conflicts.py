import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import clinsim
from clinsim import ClinsimError, conflicts
from clinsim.clinical.lexicon import built_in_lexicon
from clinsim.clinical.word_lists import parse
from clinsim.evaluation.probes import NOTES, PLAIN, load_probes


def found(a, b):
    return [(one.kind, a[slice(*one.first)], b[slice(*one.second)]) for one in conflicts(a, b)]


@pytest.mark.parametrize(
    ("a", "b", "expected"),
    [
        ("No chest pain.", "Chest pain.", ("negation", "No chest pain", "Chest pain")),
        ("Denies fever, cough or rash.", "Denies fever or rash, has a cough.", ("negation", "cough", "cough")),
        ("Afebrile overnight.", "Had a fever overnight.", ("negation", "Afebrile", "fever")),
        ("Hold warfarin.", "Do not stop Coumadin.", ("negation", "Hold warfarin", "Coumadin")),
        ("Abdomen non-tender.", "Abd is tender.", ("negation", "non-tender", "tender")),
        ("Levothyroxine 100 mcg", "levothyroxine 100 mg", ("quantity", "100 mcg", "100 mg")),
        ("Gentamicin 5 mg/kg", "Gentamicin 5 mg", ("quantity", "5 mg/kg", "5 mg")),
        ("Heparin 18 units/kg/hr", "Heparin 18 units/kg/min", ("quantity", "18 units/kg/hr", "18 units/kg/min")),
        ("Take 10 mL", "Take 10 mg", ("quantity", "10 mL", "10 mg")),
        ("Keflex q6h", "cephalexin twice a day", ("frequency", "q6h", "twice a day")),
        ("Zofran 4 mg IV", "Zofran 4 mg by mouth", ("route", "IV", "by mouth")),
        ("RLE swelling", "Swollen left leg", ("side", "RLE", "left")),
        ("One drop OD", "One drop in both eyes", ("side", "OD", "both")),
        ("Started Celebrex", "Started Celexa", ("drug", "Celebrex", "Celexa")),
        ("On cilazapril", "On azilsartan", ("drug", "cilazapril", "azilsartan")),
        ("Her aunt has lupus.", "She has lupus.", ("person", "aunt", "lupus")),
        ("Former smoker.", "Current smoker.", ("time", "Former", "Current")),
        ("?PE on the scan", "Confirmed PE on the scan", ("certainty", "?", "Confirmed")),
        ("Lactate is rising.", "Lactate is falling.", ("opposite", "rising", "falling")),
        ("Na 140, Cl 98", "Na 98, Cl 140", ("order", "Na 140, Cl", "Na 98, Cl")),
        ("Rash before fever", "Rash after fever", ("order", "Rash before fever", "Rash after fever")),
        ("İİ µ — no rash", "rash", ("negation", "no rash", "rash")),
    ],
)
def test_a_conflict_has_its_kind_and_both_spans_either_way_round(a, b, expected):
    kind, first, second = expected
    assert found(a, b) == [expected]
    assert found(b, a) == [(kind, second, first)]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Afebrile.", "No fever."),
        ("No rash, but has a cough.", "Cough without rash."),
        ("No wheeze, mild cough.", "Mild cough; wheeze absent."),
        ("HIV and syphilis negative.", "Negative for syphilis and HIV."),
        ("No change in the effusion.", "The effusion is stable."),
        ("Pneumonia cannot be ruled out.", "Possible pneumonia."),
        ("Do not eat until the scan.", "Eat after the scan."),
        ("It is not good.", "It is bad."),
        ("Levothyroxine 100 mcg", "Synthroid 0.1 mg"),
        ("Two hundred and fifty milligrams q12h", "0.25 g twice daily"),
        ("Take two 20 mg tablets.", "Take 40 mg."),
        ("Metformin 500 mg BID", "Metformin 1 g daily in divided doses"),
        ("Temp 101.3 °F, weight 154 lb", "Weight 70 kg, temp 38.5 °C"),
        ("Dose given at 0600", "Dose given at 6 am"),
        ("Cough for 2/52", "Cough for two weeks"),
        ("2 L oxygen, right lung clear", "Right lung clear on oxygen 2 litres per minute"),
        ("She left the ward with a right arm sling.", "R arm in a sling."),
        ("Right after the fall, left hip pain.", "L hip pain after the fall."),
        ("Ramipril 5 mg OD", "Ramipril 5 mg once a day"),
        ("Bilateral knee pain", "Left and right knee pain"),
        ("Per his wife, he has seizures.", "He has seizures."),
        ("New cough and fever today", "New fever and cough today"),
        ("Changed from heparin to apixaban", "Eliquis instead of heparin"),
        ("Left knee pain after a fall", "Right lung nodule on the film"),
        ("Sodium 140", "Glucose 98"),
        ("", ""),
        ("患者否认胸痛", "患者胸痛"),
    ],
)
def test_other_words_for_one_meaning_and_other_subjects_are_no_conflict(a, b):
    assert found(a, b) == found(b, a) == []


@pytest.mark.parametrize(("name", "least_found"), [(PLAIN, 0.95), (NOTES, 0.9)])
def test_most_dev_changes_are_found_and_few_paraphrases_flagged(name, least_found):
    dev = [probe for probe in load_probes(name=name) if probe.split == "dev"]
    changes = sum(bool(conflicts(probe.sentence, probe.changed)) for probe in dev) / len(dev)
    alarms = sum(bool(conflicts(probe.sentence, probe.same)) for probe in dev) / len(dev)
    assert changes >= least_found and alarms <= 0.05


GRAMMAR = [
    phrase.replace("=", "")
    for entry in parse(built_in_lexicon().lists)
    if entry.section in ("cues", "units", "numbers", "frequencies")
    for phrase in entry.groups[0][:3]
]
WORDS = ["0", "1", "12", "1/2", "0/0", "0:00", "-3", ".5", "1,000", "0800", "fever", "mother", "aspirin", "knee", "RLE"]
WORDS += ["0,5", "1,5·5", "½", "⅚", "10", "9", "mEq", "C", "m", "hr", "HIV-", "no", "N", "yes", "does", "is", "\n"]
TEXTS = st.lists(st.sampled_from(GRAMMAR) | st.sampled_from(WORDS) | st.text(max_size=3), max_size=14).map(" ".join)


@settings(max_examples=400, deadline=None, derandomize=True)
@given(TEXTS, TEXTS)
def test_any_text_agrees_with_itself_and_every_span_holds_words(a, b):
    assert conflicts(a, a) == []
    assert all(first.strip() and second.strip() for _, first, second in found(a, b))


@pytest.mark.parametrize(
    "piece",
    [
        "no rash{0}, ",
        "no rash{0} ",
        "w{0} {1} mg ",
        "w{0} from x{1} to y{0} ",
        "mother says possible w{0} ",
        "{1} ",
        "Mother had pain. Pain {1}. ",
        "aspirin {1} mg, left w{0} 2 mg. ",
        "w{0}: no w{1}? ",
        "denies no no w{0}, ",
    ],
)
def test_the_work_grows_in_line_with_the_length(piece):
    def lines_run(repeats):
        a, b = ("".join(piece.format(n, n + shift) for n in range(repeats)) for shift in (0, 1))
        count = 0

        def trace(frame, event, value):
            nonlocal count
            count += 1
            return trace

        sys.settrace(trace)
        try:
            conflicts(a, b.replace("no ", ""))
        finally:
            sys.settrace(None)
        return count

    built_in_lexicon()
    assert lines_run(400) < 5 * lines_run(100)


def test_what_is_not_text_is_refused():
    with pytest.raises(ClinsimError, match="two strings, not a NoneType"):
        conflicts("No rash.", None)


def test_it_loads_no_model_library():
    code = (
        "import clinsim, sys; assert isinstance(clinsim.conflicts('no rash', 'rash')[0], clinsim.Conflict);"
        "assert not {'torch', 'onnxruntime', 'scipy', 'tokenizers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
    assert {"conflicts", "Conflict"} <= set(clinsim.__all__)
