"""`manifest.json`: what a bundle is, where it came from, and the proof that it arrived whole."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveInt,
    SerializerFunctionWrapHandler,
    ValidationError,
    model_serializer,
)

from clinsim.data.pairs import fingerprint
from clinsim.errors import ClinsimError
from clinsim.files import checksum
from clinsim.runtime.clinical import ClinicalManifest
from clinsim.runtime.comparison import Cosine
from clinsim.runtime.pair_features import PairFeatureSettings
from clinsim.runtime.prompts import Prompts
from clinsim.runtime.sentence_vectors import SentenceVectorSettings
from clinsim.runtime.token_pairs import TokenPairSettings
from clinsim.runtime.tokens import TokenSettings
from clinsim.runtime.word_grid import WordGridSettings

BUNDLE_FORMAT = 3
MANIFEST_FILE = "manifest.json"
MODEL_FILE = "model.onnx"
HEAD_FILE = "head.onnx"
REFERENCE_FILE = "reference.json"
CARD_FILE = "README.md"  # not checksummed: users may add to it

FeaturizerSettings = Annotated[
    TokenSettings | TokenPairSettings | WordGridSettings | SentenceVectorSettings | PairFeatureSettings,
    Field(discriminator="kind"),
]

_PLAIN_NAME = re.compile(r"\w[\w.-]*")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(@\S+)?")
_COPY_AGAIN = "Copy the whole folder again, or export the model again."
_DAMAGED = f"is damaged, or is not a clinsim manifest. {_COPY_AGAIN}"

_Schema = TypeVar("_Schema", bound=BaseModel)


class Pruning(BaseModel):
    model_config = ConfigDict(frozen=True)

    factor: float  # 3 keeps a third of the multiply-adds
    text: str  # the name of what it was calibrated on


class Origin(BaseModel):
    model_config = ConfigDict(frozen=True, protected_namespaces=())

    label: str
    family: str
    checkpoint: str | None = None  # a hub id or a folder's name, never a path
    teacher: str | None = None
    stand_ins: tuple[str, ...] = ()  # its own and its teachers'
    data: str | None = None
    model_labelled: bool = False
    seed: int | None = None
    job: Literal["similarity", "relevance"] | None = None  # where it is known
    pruning: Pruning | None = None
    unlabelled: bool = False  # whether it learned from its teacher's scores alone

    @model_serializer(mode="wrap")
    def _without_unset(self, write: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """So that a manifest without them has the same bytes, and the same checksum, in every release."""
        later = ("job", "pruning", "unlabelled")
        return {name: value for name, value in write(self).items() if value or name not in later}


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)

    format: int = BUNDLE_FORMAT
    version: str
    variant: Literal["onnx", "int8"]
    scale: tuple[float, float] | None  # null for another's model whose output has no bounds
    featurizer: FeaturizerSettings
    cosine: Cosine | None  # set for two towers, whose graph gives sentence vectors
    batch_size: PositiveInt
    batch_tokens: PositiveInt | None = None  # the most in a batch of several inputs
    origin: Origin
    head: bool = False  # whether the graph gives token states too, and HEAD_FILE compares them
    clinical: ClinicalManifest | None = None  # set where it has word lists and a conflict head
    prompts: Prompts | None = None
    max_tokens_per_doc: PositiveInt | None = None  # where it reads only a second text's best sentences
    inference: bool = False  # whether the graph gives entailment's logit less contradiction's, then less neutral's
    checksums: dict[str, str] = {}

    @property
    def encodes_apart(self) -> bool:
        return self.cosine is not None

    @property
    def identity(self) -> str:
        """The same for two bundles only if they give the same sentence vectors."""
        files = {name: value for name, value in self.checksums.items() if name != REFERENCE_FILE}
        prompts = [self.prompts.model_dump()] if self.prompts else []
        return fingerprint([files, self.featurizer.model_dump(), *prompts])


def write_manifest(manifest: Manifest, folder: Path) -> None:
    """Seals a folder: every file now in it, and the manifest's own content, gets a checksum."""
    files = [path for path in sorted(folder.iterdir()) if path.name not in (MANIFEST_FILE, CARD_FILE)]
    content = manifest.model_dump(mode="json", exclude=None if manifest.inference else {"inference"})
    content["checksums"] = {path.name: checksum(path) for path in files}
    write_sealed(content | {"format": BUNDLE_FORMAT}, folder)


def write_sealed(content: dict[str, Any], folder: Path) -> None:
    sealed = content | {"seal": fingerprint(content)}
    (folder / MANIFEST_FILE).write_text(json.dumps(sealed, indent=2) + "\n", encoding="utf-8")


def kind_of(folder: Path) -> str | None:
    """Of a bundle of bundles. A bundle of one model has none."""
    kind = _content(folder).get("kind")
    return None if kind is None else str(kind)


def read_manifest(folder: Path) -> Manifest:
    if kind_of(folder):
        parts = " or ".join(f"{path.parent.name}/" for path in sorted(folder.glob(f"*/{MANIFEST_FILE}")))
        raise ClinsimError(f"{folder} holds two models. Open it with clinsim.load, or give its folder {parts}.")
    return read_sealed(folder, Manifest)


def read_origin(folder: Path) -> Origin:
    """Of a bundle of any kind."""
    return Origin.model_validate(_content(folder)["origin"])


def read_sealed(folder: Path, schema: type[_Schema]) -> _Schema:
    path, content = folder / MANIFEST_FILE, _content(folder)
    try:
        seal = content.pop("seal")
        manifest = schema.model_validate(content)
    except (ValidationError, KeyError):
        raise ClinsimError(f"{path} {_DAMAGED}") from None
    if not all(_PLAIN_NAME.fullmatch(name) for name in content.get("checksums", ())):
        raise ClinsimError(f"{path} names a file outside the bundle, which is not allowed. {_COPY_AGAIN}")
    if seal != fingerprint(content):
        raise ClinsimError(f"{path} is damaged: it was changed after export. {_COPY_AGAIN}")
    return manifest


def _content(folder: Path) -> dict[str, Any]:
    path = folder / MANIFEST_FILE
    if not path.is_file():
        cause = f"it has no {MANIFEST_FILE}" if folder.is_dir() else "there is no such folder"
        advice = "Give one of the folders under a run's bundles/."
        if (folder / "config.json").is_file() or (_HUB_ID.fullmatch(folder.as_posix()) and not folder.parent.exists()):
            advice += f" To make a bundle of a Hugging Face model, run: distill compress {folder.as_posix()}"
        elif not folder.exists() and len(folder.parts) == 1:  # sentence-transformers takes a name without its owner
            advice += " To make a bundle of a Hugging Face model, run: distill compress OWNER/NAME"
        raise ClinsimError(f"{folder} is not a bundle: {cause}. {advice}")
    try:
        content = json.loads(path.read_bytes())
        if content["format"] > BUNDLE_FORMAT:
            raise ClinsimError(
                f"{folder} has bundle format {content['format']}, and this clinsim reads up to {BUNDLE_FORMAT}. "
                "Upgrade to a newer clinsim."
            )
    except (ValueError, KeyError, TypeError):
        raise ClinsimError(f"{path} {_DAMAGED}") from None
    return content


def verify_files(manifest: Manifest, folder: Path) -> None:
    for name in sorted({MODEL_FILE, REFERENCE_FILE, *manifest.featurizer.files, *manifest.checksums}):
        verify_file(folder, name, manifest.checksums.get(name))


def verify_file(folder: Path, name: str, expected: str | None) -> None:
    path = folder / name
    if not path.is_file():
        raise ClinsimError(f"The bundle {folder} is incomplete: {name} is missing. {_COPY_AGAIN}")
    if not path.resolve().is_relative_to(folder.resolve()):
        raise ClinsimError(f"{path} is a link to a file outside the bundle. Copy the file itself (cp -L).")
    if checksum(path) != expected:
        raise ClinsimError(f"The bundle {folder} is damaged: {name} does not match its checksum. {_COPY_AGAIN}")


@contextmanager
def readable(folder: Path) -> Iterator[None]:
    """Names the file of a bundle that the system would not let us read."""
    try:
        yield
    except OSError as error:
        raise ClinsimError(f"Cannot read {error.filename or folder}: {error.strerror}.") from None
