"""What a model reads in place of an abbreviation or a brand, and what the rules make of it."""

from random import Random

import pytest

from clinsim import conflicts
from clinsim.clinical.lexicon import Lexicon, built_in_lexicon
from clinsim.clinical.word_lists import EXPANDED, built_in_lists, parse, with_built_in
from clinsim.clinical.words import TOKEN

ENTRIES = [entry for entry in parse(built_in_lists()) if entry.section in EXPANDED and entry.headword]


def expanded(text):
    return built_in_lexicon().expander.spell(text).expanded


def kinds(a, b):
    return {one.kind for one in conflicts(a, b)}


@pytest.mark.parametrize(
    "text",
    [
        "REPLACE THE PAD WHEN WET",
        "Nursing order: KEEP PAD DRY",
        "SHE BEGAN TO SOB",
        "HALF A BUN AT LUNCH",
        "Identified only as Jane DOE",
        "Allegra was seen by Dr. Gerd Braun in Flint, MI 48502",
        "Tylenol 3 for pain",
        "Mild CVA tenderness",
        "Start a 24 HR urine collection",
        "Trough was 9 NG/ML",
        "Neutropenic, so G-CSF was given",
        "Her anti-HBs titer is high",
        "Robitussin CF or Coricidin DM",
        "Added HCT 12.5 mg",
        "Elevation in lead AVR",
        "ROM at 38 weeks",
        "Decreased LOC",
        "A family with HD",
        "Smaller c/w last year",
        "Mortality fell (HR 0.71, 95% CI 0.6 to 0.9), as did relapse (RR 0.8).",
        "Platelets 90,000/mcL, lead 3 PPM",
        "A 32 bp deletion",
        "Stage IVC disease",
        "Limbs N/V intact",
        "Peak power of 4 W/kg",
        "Diagnosed with CRPS",
        "Computer-aided detection (CAD) helps. We tested CAD on 90 films.",
        "See www.cbc.ca or write to icu@example.org",
        "Low vitamin D and vitamin B12",
        "On a vitamin K antagonist",
        "Advil Cold and Sinus, Dulcolax Liquid, Motrin-IB",
    ],
)
def test_a_name_that_may_mean_something_else_reaches_the_model_as_written(text):
    assert expanded(text) == text


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("Known PAD and CHF", "Known peripheral arterial disease and congestive heart failure"),
        ("KNOWN COPD, ON LASIX", "KNOWN chronic obstructive pulmonary disease, ON furosemide"),
        ("-HTN/CKD", "-hypertension/chronic kidney disease"),
        ("w/out food", "without food"),
        ("Sudafed PE or Sudafed", "phenylephrine or pseudoephedrine"),
        ("Zantac 360 at night", "famotidine at night"),
        ("Tylenol #3 tablets", "acetaminophen and codeine formula 3 tablets"),
        ("Tylenol 3 times a day", "acetaminophen 3 times a day"),
        ("Tylenol 2 every evening", "acetaminophen 2 every evening"),
        ("Tylenol 4 hours ago", "acetaminophen 4 hours ago"),
        ("Mucinex DM, Claritin-D", "guaifenesin and dextromethorphan, loratadine and pseudoephedrine"),
        ("Glucophage XR", "metformin XR"),
    ],
)
def test_a_name_with_one_meaning_is_spelled_out(text, meaning):
    assert expanded(text) == meaning


@pytest.mark.parametrize(
    "products",
    [
        "Buscopan/scopolamine",
        "Imdur/Isordil",
        "AmBisome/Abelcet",
        "AmBisome/amphotericin B",
        "Toprol XL/Lopressor",
        "Toprol/metoprolol tartrate",
        "MS Contin/Roxanol",
        "OxyContin/Roxicodone",
        "OxyContin/oxycodone IR",
        "Abraxane/Taxol",
        "Doxil/Adriamycin",
        "Exparel/Marcaine",
        "Depo-Medrol/Solu-Medrol",
        "Depo-Provera/Provera",
        "Bicillin L-A/Bicillin C-R",
        "Bicillin/penicillin VK",
        "Descovy/Truvada",
        "Sudafed PE/Sudafed",
        "Zantac 360/ranitidine",
        "Tylenol #3/Tylenol #4",
        "Concerta/Ritalin",
        "Wellbutrin SR/Wellbutrin XL",
        "Glucophage XR/Glucophage",
        "CellCept/Myfortic",
        "Macrobid/Macrodantin",
        "Atarax/Vistaril",
        "Renvela/Renagel",
        "Toujeo/Lantus",
        "Protopic/Prograf",
        "Drisdol/cholecalciferol",
    ],
)
def test_different_products_read_differently_and_conflict(products):
    first, second = (f"She was started on {name}." for name in products.split("/"))
    assert expanded(first).lower() != expanded(second).lower()
    assert kinds(first, second) == kinds(second, first) == {"drug"}


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ("Toprol XL 25 mg", "metoprolol 25 mg"),
        ("Toprol XL 25 mg", "metoprolol succinate ER 25 mg"),
        ("OxyContin 20 mg", "extended-release oxycodone 20 mg"),
        ("Glucophage XR 500 mg", "Glumetza 500 mg"),
        ("Depakote ER 500 mg", "divalproex extended release 500 mg"),
        ("Roxicodone and metoprolol", "oxycodone and Toprol XL"),
        ("Weekly vitamin D", "Weekly ergocalciferol"),
        ("Takes a vitamin K antagonist", "Takes warfarin"),
        ("Takes a dopamine agonist", "Takes ropinirole"),
        ("Coffee lowered the risk, RR 0.8", "Coffee lowered the risk, relative risk 0.8"),
        ("Denies CVA tenderness", "Denies costovertebral angle tenderness"),
        ("No CVA tenderness", "Had a stroke"),
        ("RR 18 HR 72", "Respiratory rate 18, heart rate 72"),
        ("24 HR urine", "24 hour urine"),
        ("Losartan and HCT 25 mg", "Losartan and hydrochlorothiazide 25 mg"),
    ],
)
def test_one_thing_in_other_words_or_in_less_detail_is_no_conflict(a, b):
    assert kinds(a, b) == kinds(b, a) == set()


@pytest.mark.parametrize(
    ("a", "b", "kind"),
    [
        ("Never had a CVA", "Had a stroke", "negation"),
        ("DENIES SOB", "Has dyspnea", "negation"),
        ("No CVA tenderness", "Costovertebral angle tenderness", "negation"),
        ("Hold the Toprol XL", "Continue metoprolol", "negation"),
        ("hr 58", "Heart rate 118", "quantity"),
    ],
)
def test_the_rules_still_weigh_a_name_that_the_model_reads_as_written(a, b, kind):
    assert kinds(a, b) == {kind}


def test_the_rules_get_the_same_meanings_in_any_letter_case_and_spacing():
    chance, spell = Random(0), built_in_lexicon().expander.spell
    names = [name for entry in ENTRIES for name in entry.groups[0]]
    others = [cue for entry in ENTRIES for group in entry.groups[1:] for cue in group] + ["24", "0.7", "/", "mg"] * 30
    for name in names:
        words = [chance.choice(others), name, chance.choice(others), chance.choice(names)]
        text = " ".join(words)
        variants = (text.lower(), text.upper(), text.title(), text.replace(" ", " \t "))
        assert all(spell(variant).replacements == spell(text).replacements for variant in variants), text


def test_a_model_reads_a_text_in_capitals_as_it_reads_it_in_lower_case():
    for name in (name for entry in ENTRIES for name in entry.groups[0]):
        text = f"seen for {name} again"
        assert expanded(text.upper()).lower() == expanded(text.lower()).lower()


def test_every_product_names_a_drug_that_the_rules_know():
    lexicon = built_in_lexicon()
    for entry in ENTRIES:
        if entry.section == "products":
            meanings = [item[0] for item in lexicon.items(lexicon.expander.spell(entry.groups[0][0]))]
            assert any(one.axis == "drug" for one in meanings), entry.headword
            if "{" in entry.headword:
                assert any(one.axis.startswith("form ") for one in meanings), entry.headword


def test_no_meaning_holds_a_name_that_would_be_read_as_something_else():
    spell = built_in_lexicon().expander.spell
    for entry in ENTRIES:
        if entry.section == "drugs":
            assert TOKEN.findall(spell(entry.headword).expanded) == TOKEN.findall(entry.headword)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("Treated for ALL in 2019", "Treated for acute lymphoblastic leukemia in 2019"),
        ("ALL LABS NORMAL, all well", "ALL LABS NORMAL, all well"),
        ("SEEN IN THE PMR CLINIC", "SEEN IN THE physical medicine CLINIC"),
        ("HR is raised on 5 mg/HR", "human resources is raised on 5 mg/HR"),
    ],
)
def test_a_users_name_in_capitals_spares_ordinary_words_and_units(text, meaning):
    own = "[abbreviations]\nacute lymphoblastic leukemia: ALL\nphysical medicine: PMR\nhuman resources: HR\n"
    assert Lexicon(with_built_in(own)).expander.spell(text).expanded == meaning
