"""The word lists behind the edits. They are model-written, and English only."""

import re
from collections.abc import Iterable


def groups(text: str) -> list[tuple[str, ...]]:
    return [tuple(word.strip() for word in group.split(",")) for group in re.split(r"[;\n]", text) if group.strip()]


def any_of(words: Iterable[str]) -> str:
    """A pattern for whole words or phrases, the longest first."""
    # Branching on the first letter spares the search nearly all of a long list.
    endings: dict[str, list[str]] = {}
    for word in sorted(set(words), key=lambda word: (-len(word), word)):
        endings.setdefault(word[0], []).append(re.escape(word[1:]))
    branches = "|".join(f"{first}(?:{'|'.join(rest)})" for first, rest in endings.items())
    return rf"(?<![\w-])(?:{branches})(?![\w-])"


# Within a group, all say how often in the same way. No two groups agree.
FREQUENCIES = groups("""
    daily, once daily, once a day, every day, each day, every 24 hours, qd
    twice daily, twice a day, two times a day, two times daily, bid, every 12 hours, q12h
    three times daily, three times a day, tid, every 8 hours, every eight hours, q8h
    four times daily, four times a day, qid, every 6 hours, every six hours, q6h
    every 4 hours, every four hours, q4h; every 2 hours, every two hours, q2h; hourly, every hour, each hour
    every other day, on alternate days, every 2 days, every second day; every 3 days, every three days
    weekly, once a week, every week, every 7 days, once weekly; twice a week, twice weekly, two times a week
    every other week, every 2 weeks, every two weeks, every 14 days; every 3 weeks, every three weeks, every 21 days
    monthly, once a month, every month; every 6 months, every six months, twice a year; yearly, annually, every year
""")

SYNONYMS = FREQUENCIES + groups("""
    denies, reports no, has no, does not have; denied, reported no, had no; reports, endorses, describes, notes
    states, says; without, with no; no evidence of, no sign of, no signs of; cannot, is unable to, is not able to
    did not, didn't; does not, doesn't; do not, don't; never, at no time, not ever; ruled out, excluded
    confirmed, proven, verified; shows, reveals, demonstrates; showed, revealed, demonstrated
    seen, noted, observed, detected, identified, found; start, begin, initiate; started, began; starting, beginning
    stop, discontinue; stopped, discontinued; continue, keep taking, stay on; give, administer; given, administered
    increase, raise; increased, raised; decrease, reduce; decreased, reduced, diminished, lowered
    takes, uses, is taking, is on; taking, using; placed, inserted, put; performed, done, carried out
    removed, taken out, excised; removal, excision; recommend, advise, suggest; recommended, advised, suggested
    prescribed, ordered; underwent, went through; needs, requires; needed, required; complete, finish
    improved, gotten better; worsened, gotten worse; experienced, felt; switch, change; obtained, acquired
    before, prior to, ahead of; after, following; about, approximately, around, roughly; also, additionally
    because of, due to, owing to; currently, at present, presently; previously, earlier, formerly; today, this day
    often, frequently; usually, typically, generally; may, might; however, nevertheless; likely, probably
    as needed, prn, when required; at bedtime, at night, nightly, each night; every morning, each morning
    by mouth, orally, po; intravenous, iv; tablet, pill; tablets, pills; medication, medicine, drug
    medications, medicines, drugs, meds; doctor, physician; doctors, physicians; exam, examination
    visit, appointment; surgery, operation; treatment, therapy; disease, illness, disorder; child, kid
    children, kids; infant, baby; people, individuals, persons; pain, ache, soreness; painful, sore
    swelling, edema; fever, pyrexia; rash, skin eruption; itching, pruritus; vomiting, emesis, throwing up
    shortness of breath, dyspnea, breathlessness; dizziness, lightheadedness; fatigue, tiredness
    fainting, syncope; bleeding, hemorrhage; bruising, ecchymosis; redness, erythema; sweating, diaphoresis
    fracture, break; fractured, broken; tumor, neoplasm; cancer, malignancy; blood clot, thrombus
    heart attack, myocardial infarction; stroke, cerebrovascular accident, cva; hypertension, high blood pressure
    blood pressure, bp; heart rate, pulse; congestive heart failure, chf; urinary tract infection, uti
    coronary artery disease, cad; atrial fibrillation, afib; range of motion, rom; emergency room, emergency department
    mri, magnetic resonance imaging; ct, computed tomography; x-ray, radiograph; x-rays, radiographs
    ultrasound, sonogram; ekg, ecg, electrocardiogram; kidney, renal; liver, hepatic; lung, pulmonary
    heart, cardiac; abdomen, belly; arm, upper extremity, upper limb; leg, lower extremity, lower limb
    arms, upper extremities; legs, lower extremities; small, little; large, big; mild, slight; severe, marked
    difficulty, trouble; problems, issues; normal, unremarkable; bilaterally, on both sides
    mg, milligrams; mcg, micrograms; ml, milliliters; cm, centimeters; mm, millimeters; kg, kilograms
    the patient, this patient, pt; man, guy; woman, lady; last week, a week ago; last year, a year ago
""")

# Each pair is a sentence's claim and its denial.
OPPOSITES = groups("""
    with, without; positive, negative; present, absent; presence, absence; able, unable; can, cannot
    reports, denies; endorses, denies; admits to, denies; has, denies; reported, denied; confirmed, ruled out
    confirmed, excluded; confirms, rules out; normal, abnormal; regular, irregular; stable, unstable
    tender, nontender; smoker, nonsmoker; febrile, afebrile; symptomatic, asymptomatic; likely, unlikely
    always, never; has, lacks; has, is free of; agreed to, declined; successful, unsuccessful; any, no
    increased, decreased; increase, decrease; improved, worsened; better, worse; start, stop; continue, discontinue
""")

NUMBER_WORDS = dict(
    zip(
        (*map(str, range(1, 13)), "15", "20", "30", "40", "50"),
        re.findall(r"\w+", "one two three four five six seven eight nine ten eleven twelve fifteen twenty thirty")
        + re.findall(r"\w+", "forty fifty"),
        strict=True,
    )
)

# Units that could be mistaken for one another.
UNITS = groups("mg, mcg, g; ml, l; mm, cm; minutes, hours, days, weeks, months, years; hour, day, week, month, year")
THOUSANDTHS = {"g": "mg", "mg": "mcg", "l": "ml"}

PAIRED_PARTS = groups("""
    arm, leg, hand, foot, knee, hip, shoulder, elbow, wrist, ankle, thumb, thigh, calf, eye, ear, lung, kidney, breast
    ovary, testicle, nostril, cheek, heel, forearm, femur, tibia, ventricle, lobe, flank, groin, retina, extremity
""")

# The endings that drug names share within a class.
DRUG_NAME = (
    r"\b(?!\w*sterol|\w*myosin|magazine|proinsulin|cocaine)"
    r"[a-z]{2,}(?:pril|sartan|olol|dipine|statin|mycin|micin|cillin|floxacin|cycline|azole|tidine|azepam|zolam"
    r"|oxetine|triptyline|pramine|apine|azine|thiazide|semide|formin|gliptin|zide|parin|farin|xaban|grel|profen|proxen"
    r"|ophen|spirin|codone|adol|caine|isone|olone|asone|terol|lukast|triptan|dronate|mab|tinib|platin|taxel|rubicin"
    r"|trexate|ovir|avir|udine|pentin|gabalin|oxine|osin|setron|traline|opram|urinol|goxin|sulin|orphine)\b"
)
