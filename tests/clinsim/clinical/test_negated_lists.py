import pytest

from tests.clinsim.clinical.pairs import kinds

COMPLAINTS = ["fever", "chills", "cough", "rash", "nausea", "vomiting", "diarrhea", "headache", "dizziness", "fatigue"]
COMPLAINTS += ["syncope", "wheeze", "itch", "tremor", "numbness", "tingling", "dysuria", "insomnia", "jaundice", "gout"]


@pytest.mark.parametrize("cue", ["No", "Denies", "Negative for", "Denies:"])
@pytest.mark.parametrize("last", [", ", " or ", ", and ", ",\n"])
@pytest.mark.parametrize("length", [2, 3, 20])
def test_every_item_of_a_list_is_denied(cue, last, length):
    items = COMPLAINTS[:length]
    text = f"{cue} {', '.join(items[:-1])}{last}{items[-1]}."
    for item in items:
        assert kinds(text, f"Has {item}.") == {"negation"}
        assert kinds(text, f"No {item}.") == set()


@pytest.mark.parametrize(
    "item",
    [
        "tobacco use",
        "use of alcohol",
        "weight loss",
        "trouble getting up",
        "poor appetite",
        "type 2 diabetes",
        "zorbing",
    ],
)
def test_no_wording_of_an_item_ends_the_list(item):
    assert kinds(f"Denies fever, {item}, cough.", "Has a cough.") == {"negation"}


@pytest.mark.parametrize(
    ("text", "denied", "affirmed"),
    [
        ("Itch: no Chest pain: yes", "itch", "chest pain"),
        ("itch: no chest pain: yes", "itch", "chest pain"),
        ("Fever: Y Cough: N", "cough", "fever"),
        ("Fever: yes, cough: no, rash: no", "cough", "fever"),
        ("Fever (no) Rash (yes)", "fever", "rash"),
        ("Fever: - Rash: +", "fever", "rash"),
        ("HER2- cancer", "HER2", "cancer"),
        ("No diabetes, hypertension. Has gout.", "hypertension", "gout"),
        ("Fever - no\nRash - yes", "fever", "rash"),
        ("Cough?\nNo\nRash?\nYes", "cough", "rash"),
        ("Any fever, chills or cough? No. Do you have a rash? Yes.", "chills", "rash"),
        ("Doctor: Any cough? Patient: No. I have a rash.", "cough", "rash"),
        ("Lungs: no wheeze Skin: rash", "wheeze", "rash"),
        ("Denies:\n- fever\n- cough\nHas a rash", "cough", "rash"),
        ("MRSA-, HIV+", "MRSA", "HIV"),
        ("HIV+ MRSA- TB-", "MRSA", "HIV"),
        ("MRSA (-) HIV (+)", "MRSA", "HIV"),
        ("(+) rash (-) fever", "fever", "rash"),
        ("Gout- no fever", "fever", "gout"),
        ("No fever or chills, cough, nausea, but a rash.", "nausea", "rash"),
        ("No effusion, small pneumothorax.", "effusion", "pneumothorax"),
        ("No fever, on antibiotics.", "fever", "antibiotics"),
        ("No pallor, some bruising.", "pallor", "bruising"),
        ("Denies fever, cough persists.", "fever", "cough"),
        ("Has a cough, no rash.", "rash", "cough"),
        ("HIV, syphilis, herpes negative. Has gout.", "HIV", "gout"),
    ],
)
def test_each_finding_has_its_own_answer(text, denied, affirmed):
    assert kinds(text, f"Has {denied}.") == kinds(text, f"No {affirmed}.") == {"negation"}
    assert kinds(text, f"No {denied}.") == kinds(text, f"Has {affirmed}.") == set()


def test_a_sign_is_a_result():
    assert kinds("HCV+", "HCV-") == kinds("ER+/PR-/HER2-", "ER+/PR+/HER2-") == {"negation"}
    assert kinds("HIV- on admission", "HIV+ on admission") == {"negation"}
    assert kinds("HIV - on treatment", "Has HIV") == set()
    assert kinds("HIV- and HCV-infected patients", "Patients with HIV") == set()


def test_two_findings_that_share_a_word_are_told_apart():
    assert kinds("Denies chest pain, back pain.", "Denies back pain, has chest pain.") == {"negation"}


def test_not_without_is_with():
    assert kinds("Cannot stand without a frame.", "Stands with a frame.") == set()
    assert kinds("Cannot stand without a frame.", "Stands without a frame.") == {"negation"}


@pytest.mark.parametrize(
    ("denied", "affirmed", "expected"),
    [
        ("Denies chest pain", "Has knee pain", set()),
        ("No pain in the chest.", "Pain in the knee.", set()),
        ("No rib fracture", "Femur fracture", set()),
        ("Denies chest pain", "Has knee and chest pain", {"negation"}),
        ("Denies pain", "Has knee pain", {"negation"}),
        ("No abdominal pain", "Has belly pain", {"negation"}),
    ],
)
def test_a_finding_in_another_part_of_the_body_is_not_denied(denied, affirmed, expected):
    assert kinds(denied, affirmed) == expected
