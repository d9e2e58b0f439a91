"""OctoBERT. Importing this package registers the Auto classes, the pipeline and the metric."""

from transformers import AutoConfig, AutoModel, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from .checkpoints.loading import DEFAULT_CHECKPOINT, NAIVE_CHECKPOINT
from .checkpoints.old_formats import upgrade as _upgrade
from .learning.teaching import learn_word, learn_words
from .learning.word_files import export_words, merge_words
from .measures.embeddings import embed
from .measures.surprisals import surprisal
from .model.configuration import TASK as _TASK
from .model.configuration import OctoBertConfig
from .model.modeling import OctoBertForGroundedMaskedLM
from .model.pipeline import GroundedFillMaskPipeline
from .model.processing import OctoBertProcessor
from .utils.metric_shim import install_metric_shim as _install_metric_shim

__all__ = [
    "DEFAULT_CHECKPOINT",
    "NAIVE_CHECKPOINT",
    "GroundedFillMaskPipeline",
    "OctoBertConfig",
    "OctoBertForGroundedMaskedLM",
    "OctoBertProcessor",
    "embed",
    "export_words",
    "learn_word",
    "learn_words",
    "merge_words",
    "surprisal",
]

OctoBertForGroundedMaskedLM.upgrade = staticmethod(_upgrade)
AutoConfig.register(OctoBertConfig.model_type, OctoBertConfig)
AutoModel.register(OctoBertConfig, OctoBertForGroundedMaskedLM)
AutoProcessor.register(OctoBertConfig, OctoBertProcessor)
OctoBertConfig.register_for_auto_class()
OctoBertForGroundedMaskedLM.register_for_auto_class("AutoModel")
OctoBertProcessor.register_for_auto_class("AutoProcessor")
PIPELINE_REGISTRY.register_pipeline(
    _TASK,
    pipeline_class=GroundedFillMaskPipeline,
    pt_model=AutoModel,
    default={"model": (DEFAULT_CHECKPOINT, "main")},
    type="multimodal",
)
_install_metric_shim()
