import pytest

from tests.clinsim.clinical.pairs import kinds


def test_the_table_is_what_pint_gives():
    pytest.importorskip("pint")
    from scripts.unit_table import TABLE, table

    assert TABLE.read_text(encoding="utf-8") == table(), "Run python scripts/unit_table.py"


@pytest.mark.parametrize(
    ("name", "amount", "same", "other"),
    [
        ("Albumin", "35 g/L", "3.5 g/dL", "35 g/dL"),
        ("Lipase", "400 U/L", "0.4 units/mL", "400 U/mL"),
        ("Troponin", "40 pg/mL", "40 ng/L", "40 ng/mL"),
        ("TROPONIN", "40 NG/ML", "40 MCG/L", "40 MG/ML"),
        ("Cortisol", "300 nmol/L", "0.3 µmol/L", "300 pmol/L"),
        ("Glucose", "5 mM", "5 mmol/L", "5 µM"),
        ("TSH", "2.5 mIU/L", "2.5 uIU/mL", "2.5 IU/L"),
        ("Interferon", "3 MIU", "3 million units", "3 units"),
        ("Vasopressin", "4 milliunits/min", "0.004 units/min", "4 units/min"),
        ("FENTANYL", "60 MCG/HR", "1 MCG/MIN", "60 MCG/MIN"),
        ("Docetaxel", "75 mg/m^2", "75 mg per square metre", "75 mg"),
        ("Amoxicillin", "250 mg/5 mL", "50 mg/mL", "250 mg/mL"),
        ("Amoxicillin", "250 mg in 5 mL", "250mg/5ml", "250 mg per 10 mL"),
        ("Vancomycin", "1 g in 250 mL", "1000 mg", "2 g in 500 mL"),
        ("Magnesium", "2 mEq/L", "1 mmol/L", "2 mmol/L"),
        ("Potassium", "20 mEq", "20 mmol", "10 mmol"),
        ("Give", "10 mEq of calcium", "5 mmol of calcium", "10 mmol of calcium"),
        ("Temperature", "39C", "102.2 F", "39 F"),
        ("pCO2", "5.3 kPa", "40 mmHg", "53 mmHg"),
        ("QTc", "450 ms", "0.45 sec", "450 sec"),
        ("WBC", "5.2 x10^9/L", "5,200/µL", "520 cells/mm3"),
        ("Oxygen", "2 lpm", "2 L/min", "2 L/h"),
        ("Digoxin", "0,125 mg", "125 mcg", "125 mg"),
        ("Bisoprolol", "1,25 mg", "1·25 mg", "25 mg"),
        ("Cholecalciferol", "20 000 IU", "20,000 units", "20 units"),
        ("Lactulose", "2½ tsp", "12.5 mL", "½ tsp"),
    ],
)
def test_an_amount_agrees_with_its_conversion_and_with_no_other(name, amount, same, other):
    assert kinds(f"{name} {amount}", f"{name} {same}") == set()
    assert kinds(f"{name} {amount}", f"{name} {other}") == {"quantity"}


@pytest.mark.parametrize(
    ("rate", "same", "other"),
    [
        ("once or twice daily", "1-2 times a day", "3-4 times a day"),
        ("three or four times daily", "3 to 4 times per day", "twice a day"),
        ("BIW", "twice a week", "weekly"),
    ],
)
def test_a_range_of_frequencies_keeps_both_ends(rate, same, other):
    assert kinds(f"Inhaler {rate}", f"Inhaler {same}") == set()
    assert kinds(f"Inhaler {rate}", f"Inhaler {other}") == {"frequency"}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("45 F with cough", "45 year old with cough"),
        ("45 M with cough", "45 year old with cough"),
        ("BP 120/80 HR 72", "Pulse 72, BP 120/80"),
        ("Chemotherapy on days 1,8,15", "Chemo on days 1, 8, 15"),
        ("Co-codamol 8 mg/500 mg", "Co-codamol 8/500 mg"),
        ("eGFR 45 mL/min/1.73 m2", "eGFR 45 mL/min"),
    ],
)
def test_what_only_looks_like_a_unit_or_a_decimal_is_none(a, b):
    assert kinds(a, b) == set()
