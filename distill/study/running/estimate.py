"""A rough time for each step, from its arithmetic and this machine's measured pace."""

import time
from collections.abc import Sequence

import torch

from baselines.checkpoints.hub import Checkpoint
from baselines.checkpoints.vector_files import VectorFile
from clinsim.data import Dataset
from clinsim.timing.machine import usable_cores
from distill.families import FAMILIES
from distill.presets import TimingSettings
from distill.study.planning.series import Series
from distill.study.steps.ladder import Export, Predict, Quantize, ScorePairs, trained_behind
from distill.study.steps.peers import FitPeer
from distill.study.steps.sizing import FitShape
from distill.study.steps.step import Step
from distill.study.steps.tables import MakeTokenTable, MakeWordTable
from distill.study.steps.training import JoinVectors, LabelShard, Train

_SHARE_OF_PEAK = 0.6  # what whole models reach of a bare matrix product's pace
_TRAINING_COST = 4.2  # in forward passes: the backward pass, dropout, padding and the optimizer
_CHARACTERS_PER_TOKEN = 4.2
_READING_VECTORS_SECONDS = 30  # for a file of GloVe's size
_RERANK_SEARCH_BUDGETS = 45  # two or three trials of 20 queries


def _flops_per_second(device: str) -> float:
    left, right = torch.ones(512, 768, device=device), torch.ones(768, 3072, device=device)
    best = float("inf")
    for _ in range(6):
        started = time.perf_counter()
        (left @ right)[0, 0].item()
        best = min(best, time.perf_counter() - started)
    return _SHARE_OF_PEAK * 2 * left.numel() * right.shape[1] / best


class Estimator:
    def __init__(self, dataset: Dataset, device: str) -> None:
        self._cpu = _flops_per_second("cpu")
        self._device = self._cpu if device == "cpu" else _flops_per_second(device)
        characters = sum(map(len, dataset.train.sentences())) / len(dataset.train)
        self._pair_tokens = min(characters / _CHARACTERS_PER_TOKEN + 3, 160)

    def _pair_flops(self, model: Train | None) -> float:
        assert model is not None
        config = model.start.config if isinstance(model.start, Checkpoint) else {}
        if isinstance(model, FitPeer):
            flops = FAMILIES["towers"].token_flops(None, config) * self._pair_tokens
            return flops / 100 if model.family == "model2vec" else flops
        return FAMILIES[model.family].token_flops(model.settings, config) * self._pair_tokens

    def seconds(self, step: Step) -> float:
        match step:
            case FitPeer():
                passes = 4 * _TRAINING_COST * len(step.train) if step.family == "sentence-transformers" else 0
                return 40 + (passes / self._device + len(step.dev) / self._cpu) * self._pair_flops(step)
            case FitShape():
                return 10 + 20 * step.budget_ms / 1000
            case JoinVectors():
                sentences = step.planned_sentences()
                return 1 + 1000 * sentences * min(sentences, 50_000) / self._device
            case Train():
                pace = self._device if FAMILIES[step.family].gains_from_gpu else self._cpu
                return 1 + self._training_flops(step) / pace
            case LabelShard(teacher=(teacher, *_)):
                sentences, pairs = step.transfer.planned_size()
                count = sentences / 2 if FAMILIES[teacher.family].two_towers else pairs
                return 1 + count / step.shards * self._pair_flops(teacher) / self._device
            case Predict() | ScorePairs():
                count = len(step.dev) + len(step.test) if isinstance(step, Predict) else len(step.pairs)
                share = 0.6 if isinstance(step.model, Quantize) else 1.0
                return 0.3 + share * count * self._pair_flops(trained_behind(step)) / self._cpu
            case Export() | Quantize():
                return 2 + 250 * self._pair_flops(trained_behind(step)) / self._cpu
            case MakeTokenTable(checkpoint=checkpoint):
                flops = FAMILIES["towers"].token_flops(None, checkpoint.config)
                return 1 + 3 * checkpoint.config.get("vocab_size", 30_000) * flops / self._cpu
            case MakeWordTable(source=VectorFile()):
                return _READING_VECTORS_SECONDS
        return 2

    def _training_flops(self, step: Train) -> float:
        own = self._pair_flops(step)
        if not step.teachers:
            schedule = getattr(step.settings, "schedule", None) or getattr(step.settings, "control", None)
            epochs = schedule.epochs_for(len(step.train)) if schedule else 1
            return epochs * (_TRAINING_COST * len(step.train) + len(step.dev)) * own
        teaching = step.settings.teaching  # type: ignore[attr-defined]
        teacher = step.teachers[0].teacher[0]
        pairs = step.teachers[0].transfer.planned_size()[1]
        sentences = step.teacher_vectors.planned_sentences() if step.teacher_vectors else 0
        reads_layers = step.family.startswith("tinybert")
        imitation = 0.0
        if step.teacher_vectors or reads_layers:
            imitated = teaching.imitation_share * sentences / 2 if step.teacher_vectors else pairs
            read = _TRAINING_COST * own + reads_layers * self._pair_flops(teacher)
            imitation = teaching.imitation.epochs * imitated * read
        rows = pairs + (teaching.gold_repeats - 1) * len(step.train) + teaching.mined_share * sentences
        ranked = 1 + 2 * teaching.contrast_share * bool(teaching.contrast_weight)
        return imitation + teaching.scores.epochs_for(rows) * (_TRAINING_COST * rows * ranked + len(step.dev)) * own

    def timing_seconds(self, series: Sequence[Series], settings: TimingSettings, budget_ms: float) -> float:
        one_core = self._cpu / min(usable_cores(), torch.get_num_threads())
        total = 8 + _RERANK_SEARCH_BUDGETS * budget_ms / 1000 * (2 * len(series) if settings.every_bundle else 2)
        for model in series:
            pair = self._pair_flops(model.seeds[0]) / one_core
            one_round = max(settings.round_seconds, settings.fewest_pairs * pair)
            total += (2.6 * settings.rounds + 3) * one_round  # three rungs, and the search for a batch size
            if "as-published" in model.rungs and (published := FAMILIES[model.seeds[0].family].published):
                length, batch = published
                total += settings.rounds * batch * pair * (length or self._pair_tokens) / self._pair_tokens
        return total
