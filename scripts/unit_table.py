"""Writes the rules' table of units from Pint, which is too slow to import and to call while scoring.

    python scripts/unit_table.py

Pint gives each unit's dimension, size, prefixes and names. This file chooses the units, and adds notes' spellings.
"""

from collections.abc import Iterator
from pathlib import Path

import pint

TABLE = Path(__file__).parents[1] / "clinsim/clinical/lists/6-units.txt"

HEADER = """\
# Written by scripts/unit_table.py from Pint. Change that script, not this file.
# A dimension, the unit's size in it, and then "rough" where conversions are usually rounded, or a scale's offset.
# The symbols have other meanings, so they are units only after a number or a slash.
"""

# What Pint lacks, or knows in another sense: its "u" is of mass, and its spoons are not the medical 5 and 15 mL.
DEFINITIONS = (
    "clinical_unit = [potency] = IU",
    "equivalent = [equivalents] = Eq",
    "osmole = [osmoles] = Osm",
    "ten_years = 10 * year",
    "medical_teaspoon = 5 * milliliter",
    "medical_tablespoon = 15 * milliliter",
)
# The rules' name for each dimension, and the unit whose size is 1.
BASES = {
    "mass": "mg",
    "volume": "mL",
    "length": "mm",
    "area": "m ** 2",
    "time": "hour",
    "units": "clinical_unit",
    "moles": "mmol",
    "equivalents": "milliequivalent",
    "osmoles": "milliosmole",
    "pressure": "mmHg",
    "share": "percent",
    "radiation": "gray",
    "radioactivity": "MBq",
    "energy": "joule",
    "voltage": "mV",
    "temperature": "degC",
    "moles/volume": "mmol / mL",
    "volume/time": "mL / minute",
}
# Each metric unit's prefixes, and its names and symbols besides Pint's own.
METRIC = {
    "gram": ("femto pico nano micro milli - kilo", "gramme", ""),
    "liter": ("femto micro milli deci -", "litre", ""),
    "meter": ("nano micro milli centi - kilo", "metre", ""),
    "second": ("milli", "sec", "sec"),
    "mole": ("femto pico nano micro milli -", "mol", ""),
    "molar": ("pico nano micro milli", "", ""),
    "equivalent": ("micro milli", "", ""),
    "osmole": ("milli -", "osmol", "Osmol"),
    "clinical_unit": ("micro milli - kilo mega", "unit", "U"),
    "pascal": ("kilo", "", ""),
    "gray": ("milli centi -", "", ""),
    "becquerel": ("kilo mega giga", "", ""),
    "curie": ("micro milli", "", ""),
    "joule": ("- kilo", "", ""),
    "volt": ("micro milli", "", ""),
}
# Other spellings, by Pint's name for the unit. A word after = counts only in that spelling.
SPELLINGS = {
    "microgram": "mcgs",
    "milligram": "mgs",
    "gram": "gm, gms",
    "kilogram": "kilo, kgs",
    "milliliter": "cc, mls",
    "microliter": "mm3, mm³, cubic millimeter, cubic millimetre",
    "centimeter ** 3": "cm3, cm³, cubic centimeter, cubic centimetre",
    "medical_teaspoon": "tsp, teaspoon, teaspoonful",
    "medical_tablespoon": "tbsp, tablespoon, tablespoonful",
    "liter / minute": "lpm",
    "meter ** 2": "m2, m², sqm, sq m, meter squared, metre squared, square meter, square metre",
    "centimeter ** 2": "cm2, cm², square centimeter, square centimetre",
    "millimeter ** 2": "mm2, mm²",
    "second": "sec, secs, =seconds",
    "minute": "min, mins, minute",
    "hour": "h, hr, hrs, hour",
    "day": "d, day",
    "week": "w, wk, wks, week",
    "fortnight": "fortnight",
    "year": "y, yr, yrs, year, yo, y/o, year old, years of age",
    "ten_years": "decade",
    "clinical_unit": "international unit, i.u.",
    "milliclinical_unit": "milli unit, milli international unit",
    "mmHg": "mmhg, mm hg, torr, millimeter of mercury, millimetre of mercury",
    "percent": "%, percent, per cent",
    "degC": "° c, ºc, ℃, celsius, centigrade, degrees celsius, degrees centigrade, degrees c, deg c",
    "degF": "° f, ºf, ℉, fahrenheit, degrees fahrenheit, degrees f, deg f",
}
ROUGH = {
    "pound": "lb, lbs, pound",
    "stone": "stone weight",
    "fluid_ounce": "oz, ounce, fl oz, fluid ounce",
    "inch": "inch",
    "foot": "ft",
    "yard": "yard",
    "mile": "=mile, =miles",
    "month": "mo, mos, month, mth",
    "cmH2O": "cmh2o, cm h2o",
    "kilocalorie": "kcal, kilocalorie, calorie",
    "kilopascal": "",
}
SYMBOLS = {"degC": "C", "degF": "F", "foot": "feet, foot", "mole": "mole, moles"}
# The symbols that are units wherever they stand. "pm" is left to the clock.
PLAIN = "ug µg μg mcg mg g kg ul µl μl ml dl mm cm km u iu mmol umol µmol μmol meq gy cgy j"
MICRO = ("µ", "μ", "u", "mc")


def metric_spellings(registry: pint.UnitRegistry) -> Iterator[tuple[str, list[str], list[str]]]:
    """Each prefixed unit, with its names and its symbols."""
    for unit, (prefixes, name, symbol) in METRIC.items():
        names = [word for word in (unit, name) if word and "_" not in word]
        own = registry.get_symbol(unit)
        for prefix in prefixes.split():
            prefix = prefix.strip("-")
            letters = MICRO if prefix == "micro" else [registry.get_symbol(prefix + unit).removesuffix(own)]
            symbols = [letter + end for letter in letters for end in (own, symbol) if end]
            yield prefix + unit, [prefix + word for word in names if prefix + word != "mole"], symbols


def headword(registry: pint.UnitRegistry, unit: str) -> str:
    dimension = next(name for name, base in BASES.items() if registry.Unit(unit).is_compatible_with(base))
    zero, one = (registry.Quantity(number, unit).to(BASES[dimension]).magnitude for number in (0, 1))
    note = f"{zero:.9g}" if zero else "rough" if unit in ROUGH else ""
    return f"{dimension} {one - zero:.9g} {note}".strip()


def table() -> str:
    registry = pint.UnitRegistry()
    for definition in DEFINITIONS:
        registry.define(definition)
    words: dict[str, list[str]] = {}
    symbols = {unit: written.split(", ") for unit, written in SYMBOLS.items()}
    for unit, names, short in metric_spellings(registry):
        plain = [one.lower() for one in short if one.lower() in PLAIN.split() and not unit.endswith("molar")]
        words[unit] = names + plain
        symbols.setdefault(unit, []).extend(short)
    for unit, written in (*SPELLINGS.items(), *ROUGH.items()):
        words.setdefault(unit, []).extend(filter(None, written.split(", ")))
        if unit in ("minute", "hour", "meter ** 2", "centimeter ** 2", "microliter"):  # HR, and m^2 as two tokens
            symbols.setdefault(unit, []).extend(one for one in written.split(", ") if len(one) <= 3)
    sections = [
        f"\n[{section}]\n"
        + "".join(f"{headword(registry, unit)}: {', '.join(names)}\n" for unit, names in rows if names)
        for section, rows in (("units", words.items()), ("symbols", symbols.items()))
    ]
    return HEADER + "".join(sections)


if __name__ == "__main__":
    TABLE.write_text(table(), encoding="utf-8")
