"""Writes docs/settings.md from the settings' own fields: their comments, and their values at each effort.

    python scripts/settings_page.py

A field's meaning is the comment at the end of its line, or the one above it. Every field must have one.
"""

import inspect
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from clinsim_torch.family import Schedule, Settings
from distill.presets import SECTIONS, preset
from distill.teaching.settings import Teaching

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

OPENING = """\
<!-- Written by scripts/settings_page.py. Change the fields' comments, not this file. -->

# Settings

The defaults suit most studies. To change one, name its section and field under `settings` in a
[config](studies.md#configs-and-python). Whatever you leave out keeps the value that `--effort` gives it.

```yaml
settings:
  bilstm: {hidden: 64, teaching: {scores: {epochs: 4}}}
```

"Default" is the value at standard effort. "Quick" and "Full" show only what differs from it.
"""


def meaning(kind: type[Settings], name: str) -> str:
    """A subclass that only changes a default has its parent's meaning."""
    for owner in (one for one in kind.__mro__ if name in inspect.get_annotations(one)):
        found = re.search(rf"((?:^    # .*\n)*)^    {name}: .*?(?:  # (.*))?$", inspect.getsource(owner), re.MULTILINE)
        assert found is not None
        if words := found[2] or " ".join(found[1].replace("# ", "").split()):
            return (words[0].upper() + words[1:]).rstrip(".").replace("None", "`null`")
    raise SystemExit(f"{kind.__name__}.{name} has no comment. Say what it means at the end of its line.")


def shown(value: Any) -> str:
    """As a config would have it."""
    if value == {}:
        return ""
    return f"`{yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=10_000).strip()[1:-1]}`"


def changed(value: Any, base: Any) -> Any:
    if not isinstance(value, Mapping) or not isinstance(base, Mapping):
        return {} if value == base else value
    return {name: part for name in value if (part := changed(value[name], base.get(name))) != {}}


def table(header: list[str], rows: list[list[str]]) -> str:
    columns = [cells for cells in zip(header, *rows, strict=True) if any(cells[1:])]
    first, *rest = zip(*columns, strict=True)
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (first, ["---"] * len(first), *rest))


def section(name: str) -> str:
    standard = preset(name, "standard")
    values = standard.model_dump(mode="json")
    brief = {
        field: part.model_dump(mode="json", exclude_defaults=True)
        for field, part in standard
        if isinstance(part, Settings)
    }
    quick, full = (preset(name, effort).model_dump(mode="json") for effort in ("quick", "full"))
    rows = [
        [
            f"`{field}`",
            meaning(type(standard), field),
            shown(brief.get(field, value)),
            shown(changed(quick[field], value)),
            shown(changed(full[field], value)),
        ]
        for field, value in values.items()
    ]
    return table(["Setting", "Meaning", "Default", "Quick", "Full"], rows)


def shared(kind: type[Settings]) -> str:
    rows = [
        [f"`{name}`", meaning(kind, name), "Each model's own" if field.is_required() else shown(field.default)]
        for name, field in kind.model_fields.items()
    ]
    return table(["Setting", "Meaning", "Unless a section sets it"], rows)


def parts() -> Iterator[str]:
    yield OPENING
    for name in SECTIONS:
        yield f"## `{name}`\n"
        if about := type(preset(name, "standard")).__doc__:
            yield f"{about}\n"
        yield section(name)
    yield from ("## Inside `teaching`\n", shared(Teaching), "## Inside a schedule\n", shared(Schedule))


def page() -> str:
    return "\n".join(parts())


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
