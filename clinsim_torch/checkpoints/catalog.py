"""The pretrained files that have a short name, and what stands in for each where it cannot be had."""

from dataclasses import dataclass

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
VERIFIER = "cross-encoder/nli-deberta-v3-xsmall"


@dataclass(frozen=True)
class Named:
    title: str
    hub_id: str
    stand_in: str | None = None
    stand_in_title: str | None = None


_CASED = ("google-bert/bert-base-cased", "bert-base-cased")

CHECKPOINTS = {
    "clinicalbert": Named("ClinicalBERT", "emilyalsentzer/Bio_ClinicalBERT", *_CASED),
    "biobert": Named("BioBERT", "dmis-lab/biobert-v1.1", *_CASED),
    "bluebert": Named(
        "BlueBERT",
        "bionlp/bluebert_pubmed_mimic_uncased_L-12_H-768_A-12",
        "google-bert/bert-base-uncased",
        "bert-base-uncased",
    ),
    "minilm": Named("all-MiniLM-L6-v2", MINILM),
    "tinybert": Named("TinyBERT", "huawei-noah/TinyBERT_General_4L_312D", MINILM, "4 layers of all-MiniLM-L6-v2"),
}

PAPER_BERTS = ("biobert", "bluebert", "clinicalbert")

_TOKEN_TABLE = (MINILM, "all-MiniLM-L6-v2 token table")

VECTORS = {
    "glove": Named("GloVe", "stanfordnlp/glove", *_TOKEN_TABLE),
    "biosentvec": Named("BioSentVec", "", *_TOKEN_TABLE),  # not on the hub
}
GLOVE_FILE = "glove.6B.zip"
BIOSENTVEC_URL = "https://ftp.ncbi.nlm.nih.gov/pub/lu/Suppl/BioSentVec/BioSentVec_PubMed_MIMICIII-bigram_d700.bin"


@dataclass(frozen=True)
class OnVectors:
    """One of the paper's models that reads frozen vectors."""

    vectors: str
    label: str  # "{}" is the vectors' label


VECTOR_MODELS = {
    "cnn": OnVectors("glove", "CNN on {}"),
    "biosentvec": OnVectors("biosentvec", "{}"),
    "forest": OnVectors("glove", "Random forest on {}"),
}
