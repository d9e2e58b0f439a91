"""OctoBERT. Importing this package registers the Auto classes, the pipeline and the metric."""

from pathlib import Path

from transformers import AutoConfig, AutoModel, AutoProcessor
from transformers.pipelines import PIPELINE_REGISTRY

from .configuration import TASK as _TASK
from .configuration import OctoBertConfig
from .learning.teaching import learn_word
from .metric_shim import install_metric_shim as _install_metric_shim
from .modeling import OctoBertForGroundedMaskedLM
from .pipeline import GroundedFillMaskPipeline
from .processing import OctoBertProcessor

__all__ = [
    "DEFAULT_CHECKPOINT",
    "GroundedFillMaskPipeline",
    "OctoBertConfig",
    "OctoBertForGroundedMaskedLM",
    "OctoBertProcessor",
    "learn_word",
]

DEFAULT_CHECKPOINT = str(Path(__file__).parent / "pretrained")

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
