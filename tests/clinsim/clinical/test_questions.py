import pytest

from tests.clinsim.clinical.pairs import kinds


@pytest.mark.parametrize("ending", ["", "?"])
@pytest.mark.parametrize("case", [str, str.upper, str.capitalize])
@pytest.mark.parametrize(
    ("question", "answer"),
    [
        ("does lisinopril cause hair loss", "Lisinopril does not cause hair loss."),
        ("does lisinopril raise potassium", "Lisinopril lowers potassium."),
        ("does coffee stunt growth", "Coffee does not stunt growth."),
        ("do antibiotics work for colds", "Antibiotics do not work for colds."),
        ("can i drink alcohol with flagyl", "Do not drink alcohol with metronidazole."),
        ("can pregnant women fly", "Pregnant women cannot fly."),
        ("is ibuprofen safe in pregnancy", "Ibuprofen is unsafe in pregnancy."),
        ("is genetic testing available", "Genetic testing is not available."),
        ("is the dose 5 mg", "The dose is 10 mg."),
        ("has the patient had a stroke", "The patient has never had a stroke."),
        ("any history of gout", "No history of gout."),
        ("why does aspirin cause gout", "Aspirin does not cause gout."),
        ("does aspirin cause gout", "Can aspirin cause gout? Aspirin does not cause gout."),
    ],
)
def test_an_answer_is_no_conflict(question, answer, case, ending):
    assert kinds(case(question) + ending, answer) == set()


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        ("does lisinopril cause cough", "does losartan cause cough", "drug"),
        ("does lisinopril cause cough", "Losartan causes cough.", "drug"),
        ("Is 5 mg of apixaban safe?", "is 50 mg of apixaban safe", "quantity"),
        ("I have no fever, could it be flu?", "Could it be flu if I have a fever?", "negation"),
        ("I have no fever, could it be flu?", "Has a fever.", "negation"),
        ("Does aspirin cause gout? Aspirin does not cause gout.", "Aspirin causes gout.", "negation"),
    ],
)
def test_questions_still_differ_and_what_surrounds_one_still_asserts(a, b, kind):
    assert kinds(a, b) == {kind}


@pytest.mark.parametrize(
    ("note", "denial"),
    [
        ("Does smoke cigarettes", "Does not smoke cigarettes"),
        ("Can bear weight on the leg", "Cannot bear weight on the leg"),
        ("Is allergic to penicillin", "Not allergic to penicillin"),
        ("Is on warfarin", "Not on warfarin"),
        ("Has been vomiting", "No vomiting"),
        ("Was given aspirin", "Aspirin not given"),
        ("Will start heparin", "Will not start heparin"),
        ("When standing she is dizzy", "Not dizzy when standing"),
    ],
)
def test_a_note_with_no_subject_is_no_question(note, denial):
    assert kinds(note, denial) == {"negation"}
