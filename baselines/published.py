"""A model run as Chen et al. (2021) ran it: every input cut or padded to one length, in batches of one size."""

from dataclasses import replace

from clinsim.runtime.pipeline import Pipeline
from clinsim.runtime.tokens import TokenFeaturizer
from clinsim_torch.family import Trained
from clinsim_torch.training.lengths import reading_at_most


def published_pipeline(model: Trained, length: int | None, batch_size: int) -> Pipeline:
    pipeline = replace(model.pipeline(batch_size, length), windows=False)
    tokens = pipeline.featurizer
    if length is None or not isinstance(tokens, TokenFeaturizer):
        return pipeline
    return replace(pipeline, featurizer=reading_at_most(tokens, length))
