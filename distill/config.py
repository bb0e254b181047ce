"""What a study is asked to do. The command line, a YAML file and Python all build this one object."""

import difflib
import os
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    ValidationError,
)

from clinsim.data import ReadOptions, Scale, parse_scale
from clinsim.errors import ClinsimError
from clinsim_torch.checkpoints.catalog import CHECKPOINTS, VECTOR_MODELS, VECTORS
from distill.families import STUDENTS
from distill.peers.catalog import PEERS
from distill.presets import BASELINES, SECTIONS, TEACHERS, preset
from distill.students.family import Effort

CONFIG_FORMAT = 1


def _listed(value: Any) -> Any:
    """One value may stand for a list, and `none` for an empty one."""
    values = [value] if isinstance(_named(value), str) else value
    if not isinstance(values, list | tuple):
        return values
    return tuple(dict.fromkeys(str(item) for item in values if item != "none"))


def _written(value: Any) -> Any:
    """A value as its flag would give it: 4 is "4", and [1, 2, 3] is "1,2,3"."""
    if isinstance(value, list | tuple) and all(type(item) in (str, int) for item in value):
        return ",".join(map(str, value))
    return _named(value)


def _named(value: Any) -> Any:
    return str(value) if isinstance(value, os.PathLike) or type(value) is int else value


def _factors(value: Any) -> Any:
    """From "2,3,5", a number, a list, or `none`."""
    values = value.split(",") if isinstance(value, str) else [value] if type(value) in (int, float) else value
    return [one for one in values if one != "none"] if isinstance(values, list | tuple) else values


class _Loader(yaml.SafeLoader):
    """YAML that leaves 1:5, 007 and 2024-01-02 as written, instead of 65, 7 and a date."""

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        if kind is yaml.ScalarNode and re.fullmatch(r"[-+]?[\d.]+:[\d.:]+|0\d+|\d{4}-\d+-\d.*", value):
            return self.DEFAULT_SCALAR_TAG
        return super().resolve(kind, value, implicit)


Names = Annotated[tuple[str, ...], BeforeValidator(_listed)]
NameOrPath = Annotated[str, BeforeValidator(_named)]
Folder = Annotated[Path, BeforeValidator(_named)]
Columns = Annotated[str, BeforeValidator(_written)]
Factors = Annotated[
    tuple[Annotated[float, Field(gt=1, le=100)], ...],
    BeforeValidator(_factors),
    AfterValidator(lambda factors: tuple(sorted({round(one, 3) for one in factors}))),
]
ScaleValue = Annotated[Scale, BeforeValidator(lambda value: parse_scale(value) if isinstance(value, str) else value)]


class NamedStudent(BaseModel):
    """A student with a size, settings or teachers of its own."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    student: str
    teacher: Names = ()  # none means the study's
    settings: dict[str, Any] = {}  # on top of its family's section


class StudyConfig(BaseModel):
    """Each field has the name of its flag. Bad values raise one ClinsimError that lists them all."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    format: int = CONFIG_FORMAT
    teacher: Names = ("clinicalbert",)
    trained_teacher: Names = ()  # with one, neither `teacher` nor `data` has its default
    teacher_pairs: NonNegativeInt | None = None
    student: Names | None = None  # None is every student, if there is a teacher
    baseline: Names = ()
    peer: Names = ()
    peer_python: Path | None = None  # of the environment that holds the peers
    data: NameOrPath | None = "sample"
    search: NameOrPath | None = None
    first_stage: Folder | None = None  # a TREC run, in place of BM25
    also_test: Names = ()
    probes: Names = ()
    lexicon: Names = ()
    text: Names = ()
    effort: Effort = "standard"
    seeds: PositiveInt = 1
    budget_ms: PositiveFloat = 300
    candidates: PositiveInt = 100
    prune: Factors | None = None  # None prunes the first teacher where there are no labels
    compress: bool = False  # as `distill compress`: the one trained teacher's own sizes, and no student
    keep: float | None = Field(None, gt=0, le=1)
    controls: bool = True
    clinical: bool | None = None  # None is on for labelled pairs, or with a lexicon
    verify: bool | None = None  # None is on for labelled pairs, where the verifier can be had
    verifier: NameOrPath | None = None  # an inference model in place of the usual one
    stand_in: bool = False
    path: dict[str, Path] = {}
    device: str = Field("auto", pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")
    ray: str | None = Field(None, min_length=1)  # "local", or a cluster's address
    out: Folder | None = None
    models: Folder | None = None
    offline: bool = False
    show_text: bool = False
    columns: Columns | None = None
    scale: ScaleValue | None = None
    encoding: NameOrPath | None = None
    group_by: NameOrPath | None = None
    skip_bad_rows: bool = False
    model_seeds: dict[str, NonNegativeInt] = {}  # by model name, in place of `seeds`. 0 leaves a control out.
    model_prune: dict[str, Factors] = {}  # by model name, in place of `prune`
    settings: dict[str, dict[str, Any]] = {}  # by section, on top of the effort's preset
    named_students: dict[str, NamedStudent] = {}

    def __init__(self, /, **values: Any) -> None:
        if isinstance(values.get("format"), int) and values["format"] > CONFIG_FORMAT:
            raise ClinsimError(f"The config has format {values['format']}. Upgrade to a newer clinsim to run it.")
        if _listed(values.get("trained_teacher")) or values.get("search"):
            values = {"teacher": (), "data": None} | values
        if values.get("compress"):
            values = {"student": ()} | values
        try:
            super().__init__(**values)
            faults = []
        except ValidationError as error:
            faults = list(_described(error, type(self).model_fields))
            bad = {fault["loc"][0] for fault in error.errors()}
            super().__init__(**{name: value for name, value in values.items() if name not in bad})
        raise_together([*faults, *_faults(self)])

    @classmethod
    def from_file(cls, file: str | os.PathLike[str], /, **overrides: Any) -> "StudyConfig":
        try:
            values = yaml.load(Path(file).read_bytes(), _Loader) or {}
        except OSError as error:
            raise ClinsimError(f"The config {file} cannot be read: {error.strerror}. Check its path.") from None
        except Exception as error:  # noqa: BLE001 - a bad tagged value, such as `!!bool x`, raises whatever it hits
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}" if mark else ""
            raise ClinsimError(f"The config {file} is not valid YAML{where}. Correct it.") from None
        if not isinstance(values, dict):
            raise ClinsimError(f"The config {file} must be a mapping, with lines such as `effort: quick`.")
        values = {str(name).replace("-", "_"): value for name, value in values.items()}
        if isinstance(values.get("path"), dict):
            overrides["path"] = values["path"] | overrides.get("path", {})
        return cls(**values | overrides)


def students_of(config: StudyConfig) -> dict[str, NamedStudent]:
    """Every student by name, each with its teachers filled in."""
    families = config.student
    if families is None or "all" in families:
        usual = tuple(
            name
            for name, one in STUDENTS.items()
            if (one.for_search == bool(config.search) and (families or config.effort in one.usual_at))
            or (families and (config.search or name in families))
        )
        families = usual if own_teachers(config) else ()
    named = {name: NamedStudent(student=name) for name in families} | config.named_students
    return {
        name: one.model_copy(update={"teacher": one.teacher or own_teachers(config)}) for name, one in named.items()
    }


def own_teachers(config: StudyConfig) -> tuple[str, ...]:
    """Those of every student that names none. A trained one leads, since it is the model to be compressed."""
    return (*config.trained_teacher, *config.teacher)


def teachers_of(config: StudyConfig) -> tuple[str, ...]:
    named = (name for student in config.named_students.values() for name in student.teacher)
    return tuple(dict.fromkeys([*own_teachers(config), *named]))


def peers_of(config: StudyConfig) -> tuple[str, ...]:
    return tuple(PEERS) if "all" in config.peer else config.peer


def baselines_of(config: StudyConfig) -> tuple[str, ...]:
    return BASELINES if "all" in config.baseline else config.baseline


def wants_clinical(config: StudyConfig) -> bool:
    """Where relevance or a teacher's scores are the truth, a penalty departs from them, so it must be asked for."""
    if config.clinical is not None:
        return config.clinical
    return bool(config.lexicon or asks_for_verifier(config) or (config.data and not config.compress))


def asks_for_verifier(config: StudyConfig) -> bool:
    return bool(config.verify or config.verifier)


def wants_verifier(config: StudyConfig) -> bool:
    """A labelled study has one unasked, if it can be had."""
    by_default = config.verify is None and config.data and not config.compress and teachers_of(config)
    return asks_for_verifier(config) or bool(by_default and wants_clinical(config))


def read_options_of(config: StudyConfig) -> ReadOptions:
    return ReadOptions(config.columns, config.scale, config.encoding, config.group_by, config.skip_bad_rows)


def settings_of(config: StudyConfig, section: str, *overrides: Mapping[str, Any]) -> Any:
    return preset(section, config.effort, config.settings.get(section, {}), *overrides)


def raise_together(faults: list[str]) -> None:
    if len(faults) > 1:
        listed = "\n".join("- " + fault.replace("\n", "\n  ") for fault in faults)
        raise ClinsimError(f"{len(faults)} things need fixing:\n{listed}")
    if faults:
        raise ClinsimError(faults[0])


def _faults(config: StudyConfig) -> Iterator[str]:
    models = (*teachers_of(config), *students_of(config), *baselines_of(config), *BASELINES)
    controls = [f"{name}-{kind}" for name in students_of(config) for kind in ("control", "assistant-control")]
    for what, given, choices in (
        ("--student", config.student or (), (*STUDENTS, "all", "none")),
        ("--baseline", config.baseline, (*BASELINES, "all")),
        ("--peer", config.peer, (*PEERS, "all")),
        ("named_students student", [one.student for one in config.named_students.values()], STUDENTS),
        ("--path name", config.path, (*CHECKPOINTS, *VECTORS, "lexicon")),
        ("settings section", config.settings, SECTIONS),
        ("model_seeds name", config.model_seeds, (*models, *peers_of(config), *controls)),
        ("model_prune name", config.model_prune, models),
    ):
        for name in given:
            if name not in choices:
                yield f"Unknown {what} {name!r}. Choose from: {', '.join(dict.fromkeys(choices))}."
    for name, count in config.model_seeds.items():
        if not count and name not in controls:
            yield f"model_seeds gives {name} no seed, which only a control may have. Give it 1, or leave the model out."
    for section in sorted(config.settings.keys() & set(SECTIONS)):
        yield from _section_faults(config, section, {}, f"settings.{section}")
    for name, student in config.named_students.items():
        taken = name in (*STUDENTS, *CHECKPOINTS, *BASELINES, *PEERS, "assistant") or name.endswith(
            ("-control", "-clinical", "-verified")
        )
        if taken or not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name):
            yield f"{name!r} cannot name a student. Use a new name of small letters, digits and hyphens: tower-small."
        if student.student in STUDENTS and student.settings:
            yield from _section_faults(config, student.student, student.settings, f"named_students.{name}.settings")
    for name in teachers_of(config):
        if name in (*VECTOR_MODELS, *VECTORS, "ensemble"):
            yield f"{name} cannot teach. Choose from: {', '.join(TEACHERS)}, a hub id or a folder."
    if "ensemble" in baselines_of(config) and len({*teachers_of(config), *baselines_of(config)}) < 3:
        yield "The ensemble needs at least two other models. Add --baseline NAME, or use --baseline all."
    if config.ray and config.device not in ("auto", "cpu", "cuda"):
        yield f"Ray chooses each step's GPU, so --device {config.device} cannot be kept. Use auto, cpu or cuda."
    if not own_teachers(config) and (config.student or not all(one.teacher for one in students_of(config).values())):
        yield "Students need a teacher. Add --teacher, or use --student none."
    if not (teachers_of(config) or config.baseline or config.peer or config.search):
        yield "The study has no models. Add --teacher or --baseline."
    for name in set(config.teacher) & set(config.trained_teacher):
        yield f"{name} is both a --teacher, to be fine-tuned, and a --trained-teacher, to teach as it is. Keep one."
    if config.first_stage and not config.search:
        yield "--first-stage is the run of a search engine, so it needs --search."
    if config.keep and not config.compress:
        yield "keep is for `distill compress`. Leave it out of a study."
    if config.compress:
        yield from _compress_faults(config)
    elif config.search and (config.data or not config.trained_teacher):
        yield "--search takes no --data, and needs a reranker: --trained-teacher cross-encoder/ms-marco-MiniLM-L6-v2."
    elif config.data is None and not (config.trained_teacher and (config.text or config.search)):
        yield "The study has nothing to learn from. Add --data with labelled pairs, or --trained-teacher and --text."
    elif config.data is None and (
        set(teachers_of(config)) - set(config.trained_teacher) or config.baseline or config.peer
    ):
        yield "--teacher, --baseline and --peer train on labelled pairs. Add --data, or leave them out."
    yield from _verify_faults(config)
    if config.lexicon and (config.clinical is False or not teachers_of(config)):
        yield (
            "--lexicon is for clinical bundles, and this study makes none. Leave it out, or for the "
            "forest's terms use --path lexicon=FILE."
        )
    if config.scale and config.scale[0] >= config.scale[1]:
        yield "scale must go from low to high, such as 0-5."


def _verify_faults(config: StudyConfig) -> Iterator[str]:
    if config.verifier and config.verify is False:
        yield "--verifier names a model that --no-verify leaves out. Keep one."
    elif asks_for_verifier(config) and config.clinical is False:
        yield "A verified bundle needs the clinical rules. Leave out --no-clinical."
    elif asks_for_verifier(config) and not teachers_of(config):
        yield "--verify is for teachers, pruned sizes and students, and this study has none. Add --teacher."
    elif asks_for_verifier(config) and config.search and not config.compress:
        yield (
            "A search study makes no verified bundle, since a refuting passage is relevant. To verify a model that it "
            "makes, run: distill compress BUNDLE --search DIR --verify"
        )


def _compress_faults(config: StudyConfig) -> Iterator[str]:
    if sum(map(bool, (config.search, config.text, config.data))) > 1:
        yield "`distill compress` reads one kind of text. Give just one of --search, --text and --data."
    if len(config.trained_teacher) != 1 or config.teacher or students_of(config) or config.baseline or config.peer:
        yield "`distill compress` takes one model. For teachers, students, baselines or peers, use `distill run`."


def _section_faults(config: StudyConfig, section: str, overrides: Mapping[str, Any], name: str) -> Iterator[str]:
    try:
        settings_of(config, section, overrides)
    except ValidationError as error:
        yield from _described(error, type(preset(section, config.effort)).model_fields, f"{name}.")


def _described(error: ValidationError, known: Collection[str], prefix: str = "") -> Iterator[str]:
    for fault in error.errors():
        name = prefix + ".".join(map(str, fault["loc"]))
        if fault["type"] == "extra_forbidden":
            close = difflib.get_close_matches(str(fault["loc"][-1]), known, n=1)
            yield f"Unknown setting {name!r}. " + (f"Did you mean {close[0]!r}?" if close else "See docs/settings.md.")
        elif name == "device":
            yield f"device is {fault['input']!r}. Choose from: auto, cpu, cuda, cuda:N, mps."
        elif not fault["loc"]:  # a rule about several fields
            yield f"{name.rstrip('.')}: {fault['msg'].removeprefix('Value error, ')}."
        else:
            yield f"{name} is {fault['input']!r}. {fault['msg']}."
