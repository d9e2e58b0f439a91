"""The settings of an OctoBERT model."""

import os
from collections.abc import Callable
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from transformers import AutoConfig, PreTrainedConfig
from transformers.configuration_utils import SubConfigSpec

from octobert_core.thresholds import Thresholds

from .recipe import DINOV2, Recipe
from .recipe_compact import COMPACT
from .recipe_naive import NAIVE
from .recipe_paper import PAPER
from .saving import saving_into

FORMAT_VERSION = 3
TASK = "grounded-fill-mask"
RECIPES = {"compact": COMPACT, "naive": NAIVE, "paper": PAPER}

BY_RECIPE = -1  # A setting that is left at this takes the recipe's value.
# These are the values where the recipe has none of its own.
PLAIN_SETTINGS = {
    "word_list_size": 0,
    "word_head_size": 512,
    "num_nouns": 300,
    "num_concepts": 1024,
    "num_proposals": 0,
    "box_refinement": 1.0,
}
_MOST_DROPOUT = 0.9
_SIGLIP_BASE = {"vision_config": {"hidden_size": 768}, "text_config": {}}  # its other sizes are the defaults
_PIPELINES = {TASK: {"impl": "pipeline.GroundedFillMaskPipeline", "pt": ["AutoModel"]}}
_ROBERTA_BASE = {"vocab_size": 50265, "max_position_embeddings": 514, "type_vocab_size": 1, "layer_norm_eps": 1e-5}


def find_recipe(name: str) -> Recipe:
    if name not in RECIPES:
        raise ValueError(f"recipe must be one of {list(RECIPES)}, got {name!r}")
    return RECIPES[name]


def patch_config(config: PreTrainedConfig) -> PreTrainedConfig:
    """Of the network that reads the pixels. OWL-ViT's config holds it beside its text half's."""
    return getattr(config.vision_config, "vision_config", config.vision_config)


class _RegisteredTasks(dict[str, Any]):
    """`pipeline` infers the task from the keys. For a task that is `in` here, it would pass over the installed class,
    and ask the user to trust the checkpoint's copy of the code.
    """

    def __contains__(self, task: object) -> bool:
        return False


@dataclass(frozen=True)
class TaughtSettings:
    """The numbers that shape a taught word's answers. docs/method.md has the equations."""

    # Slope, base, strictness, first agreement, doubt and pull: see `Calibration` in taught_meanings.py.
    noun_slope: float = 11.5
    noun_base: float = 0.08
    noun_strictness: float = 0.62
    noun_first_agreement: float = 0.6
    noun_doubt: float = 1.3
    noun_pull: float = 12.0
    name_slope: float = 15.1
    name_base: float = 0.0
    name_strictness: float = 0.83
    name_first_agreement: float = 0.75
    name_doubt: float = 1.2
    name_pull: float = 12.0
    colour_slope: float = 3.5
    colour_base: float = 0.02
    colour_strictness: float = 0.33
    colour_first_agreement: float = 0.5
    colour_doubt: float = 1.5
    colour_pull: float = 30.0

    siglip_share: float = 2 / 3  # of likeness; DINOv2 has the rest
    first_agreement_weight: float = 0.5  # how many examples the assumed agreement counts for
    least_agreement: float = 0.1
    most_agreement: float = 0.8  # Two frames of a film say little of how a thing can look.
    superordinate_below: float = 0.35  # Examples that agree less than this teach a superordinate.
    rival_sharpness: float = 60.0  # of the softmax by which rival words share an object
    counter_sharpness: float = 20.0  # how firmly a counter-example takes what looks like itself
    least_counter_gap: float = 0.02  # A counter-example counts as at least this far from the word's look.

    naming_slope: float = 3.0  # Few things are any one word's, so naming is more cautious than `present`.
    described_doubt: float = -5.0  # A described word's row has most of the evidence, so its look only rules out.
    preference: float = 4.1  # A word's log-odds against English, on a sure thing, are this times its agreement.
    mask_pull: float = 0.5  # how far a word draws the boxes of a mask that it fills; its own mention counts as 1
    sure_likeness: float = 0.75  # Among boxes that are this like a word's examples, the network chooses.


@strict
class OctoBertConfig(PreTrainedConfig):
    """Sizes that are left out take the recipe's value.

    Args:
        recipe: "compact" (frozen OWL-ViT and RoBERTa), "naive" (frozen DINOv2 and RoBERTa) or "paper" (frozen ResNet,
            fine-tuned RoBERTa).
        text_tower, vision_tower: the Hub id or folder that the tower's weights came from, with its revision.
            A thin checkpoint loads them from there.
        num_queries: the objects that a photo can yield. `compact` and `naive` add one, the whole photo.
        naming_tower: the SigLIP that names things in `compact`, likewise. `naming_config` holds its sizes.
        look_tower: the DINOv2-small that taught words read, with its revision. No checkpoint holds its weights.
        grounding: False trains without the word-region alignment loss, the paper's "w/o G".
        vision_words: False turns off what OWL-ViT and SigLIP make of words, in naming, pointing and `present`. It may
            be changed on a loaded model.
    """

    model_type = "octobert"
    # The Trainer joins batches along the tokens, which these have in another place.
    keys_to_ignore_at_inference = """loss_dict alignment_logits match_logits layer_outputs long_word_log_probs
        sentence_log_probs photo_gains owl_regions siglip_regions""".split()
    sub_configs_defaults = {  # noqa: RUF012
        "text_config": SubConfigSpec(config_class=AutoConfig, model_type="roberta", init_kwargs=_ROBERTA_BASE),
        "vision_config": SubConfigSpec(config_class=AutoConfig, model_type="owlvit"),
    }

    # The package sets this to a function that fills in the settings that an earlier format did not store.
    upgrade_settings: ClassVar[Callable[["OctoBertConfig"], None] | None] = None

    format_version: int = FORMAT_VERSION
    recipe: str = "compact"
    text_config: Any = None
    vision_config: Any = None
    text_tower: str | None = None
    text_tower_revision: str | None = None
    vision_tower: str | None = None
    vision_tower_revision: str | None = None
    naming_tower: str | None = None
    naming_tower_revision: str | None = None
    naming_config: dict[str, Any] | None = None
    look_tower: str = DINOV2[0]
    look_tower_revision: str | None = DINOV2[1]

    hidden_size: int = BY_RECIPE
    num_attention_heads: int = BY_RECIPE
    intermediate_size: int = BY_RECIPE
    encoder_layers: int = BY_RECIPE
    object_decoder_layers: int = BY_RECIPE
    text_decoder_layers: int = BY_RECIPE
    num_queries: int = BY_RECIPE
    dropout: float | int = 0.1
    grounding: bool = True
    # Where presence, noun phrases and places are cut off. `octobert_core/thresholds.py` says what each name stands for.
    thresholds: dict[str, Any] = field(default_factory=lambda: Thresholds()._asdict())

    # Set by training and by `learn_word`.
    background_size: int = 0
    learned_words: list[str] = field(default_factory=list)
    learned_spellings: list[list[list[int]]] = field(default_factory=list)  # each word's token ids in a caption
    learned_details: list[dict[str, Any]] = field(default_factory=list)  # see `Entry` in taught_lexicon.py
    taught_settings: dict[str, float | int] = field(default_factory=lambda: asdict(TaughtSettings()))
    mask_token_id: int | None = None
    unk_token_id: int | None = None
    word_list_size: int = BY_RECIPE  # It is 0 where there is no word list, as in `naive` and `paper`.
    num_long_words: int = 0
    num_spellings: int = 0

    # `compact` and `naive`.
    feature_dropout: float | int = 0.15  # on the towers' outputs
    word_head_size: int = BY_RECIPE
    box_threshold: float | int = 0.4  # A box after the best is kept from this score up,
    box_relative_threshold: float | int = 0.8  # and from this share of the best score.
    box_plural_factor: float | int = 0.75  # Both are multiplied by this for a plural.
    box_max_iou: float | int = 0.5  # Two boxes of an answer overlap by no more than this.
    region_max_iou: float | int = 0.7  # OWL-ViT's proposals, or segments, that overlap by more count as one box.

    # `naive` only. `pretrain` sets the first two, and these defaults are those of checkpoints that lack them.
    contrastive: bool = False  # It learns which regions a word matches from which photo the word was said of.
    region_head: bool = True  # A head that boxes have trained proposes the regions. Otherwise they are segments.
    segment_temperature: float | int = 0.1  # The tie of two patches falls by e for so much less of their cosine,
    segment_reach: float | int = 0.3  # and as a normal curve of their distance, with this share of the photo's side.
    segment_cutoff: float | int = 0.2  # A segment's patches get this share of the visits to its most visited one.

    # `compact` only.
    num_nouns: int = BY_RECIPE  # whose best score is a cue for ranking the regions
    num_concepts: int = BY_RECIPE  # the most words to keep OWL-ViT's embedding of
    num_proposals: int = BY_RECIPE  # of a photo, for each caption to choose its `num_queries` from; 0 is just those
    # A later proposal replaces an earlier one if a noun gives it this much more of its softmax for each rank between.
    proposal_rank_cost: float | int = 0.002
    proposal_last_rank: int = 40  # Proposals after this rank all cost the same.
    vision_words: bool = True
    noun_pull: float | int = 0.8  # the weight of OWL-ViT's logit of a noun in its tokens' alignment
    naming_regions: int = 8  # A mask is named from this many regions, the ones that it points at most.
    naming_floor: float | int = -25.0  # No log-probability of the head's or of RoBERTa's counts as lower than this.
    naming_usual_entropy: float | int = 4.0  # of RoBERTa's guesses at a mask, in nats
    naming_usual_owl_logit: float | int = -8.0  # of a word at a region that does not show it
    naming_siglip_temperature: float | int = 2.0  # SigLIP's logits alone would be too sure which region shows a word.
    box_refinement: float | int = BY_RECIPE  # how far an answer's box moves from OWL-ViT's to the network's
    # Fitted at the end of training. naming.py, pointing.py and presence.py say what each name stands for.
    naming_coefficients: dict[str, float] = field(default_factory=dict)
    pointing_coefficients: dict[str, float] = field(default_factory=dict)
    phrase_presence_coefficients: dict[str, float] = field(default_factory=dict)  # with none, `present` is null
    mask_presence_coefficients: dict[str, float] = field(default_factory=dict)

    # `paper` only: the authors' quirks, both off in the models that we train.
    # Their weights need this one. Words are read from the first object layer, and long phrases weigh more in the loss.
    released_quirks: bool = False
    # This one only reproduces their numbers on padded batches: padding reaches the ResNet, the text decoder and the
    # contrastive loss, so that a result depends on its batch mates.
    padding_leaks: bool = False

    def __post_init__(self, **kwargs: Any) -> None:
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"this checkpoint has format {self.format_version}, and this release reads up to {FORMAT_VERSION}; "
                "upgrade octobert"
            )
        if self.format_version < FORMAT_VERSION and OctoBertConfig.upgrade_settings is not None:
            OctoBertConfig.upgrade_settings(self)
        recipe = find_recipe(self.recipe)
        for name, value in {**PLAIN_SETTINGS, **recipe.fresh_settings, **recipe.sizes}.items():
            if getattr(self, name) == BY_RECIPE:
                setattr(self, name, value)
        if self.word_list_size and self.naming_config is None:
            self.naming_config = deepcopy(_SIGLIP_BASE)
        if self.vision_config is None:
            self.vision_config = recipe.vision_config()
        self._check_sizes(recipe)
        is_installed = __package__ == "modeling_octobert.model"  # Otherwise this is a checkpoint's copy of the file.
        if is_installed:
            kwargs["custom_pipelines"] = _RegisteredTasks(_PIPELINES)
        super().__post_init__(**kwargs)

    def _check_sizes(self, recipe: Recipe) -> None:
        for name in recipe.sizes:
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, got {getattr(self, name)}")
        if self.recipe != "naive" and (self.contrastive or not self.region_head):
            raise ValueError(f"contrastive and region_head are settings of the naive recipe, not of {self.recipe}")
        if not (self.segment_temperature > 0 and self.segment_reach > 0 and 0 < self.segment_cutoff < 1):
            raise ValueError("segment_temperature and segment_reach must be above 0, and segment_cutoff within 0..1")
        if self.hidden_size % (4 * self.num_attention_heads):
            raise ValueError(f"hidden_size must be a multiple of 4 x num_attention_heads, got {self.hidden_size}")
        if not (0 <= self.dropout <= _MOST_DROPOUT and 0 <= 2 * self.feature_dropout <= _MOST_DROPOUT):
            raise ValueError("dropout must lie in 0..0.9, and feature_dropout, which the word head doubles, in 0..0.45")

    def to_dict(self) -> dict[str, Any]:
        return {**super().to_dict(), "custom_pipelines": _PIPELINES}

    def save_pretrained(self, save_directory: str | os.PathLike[str], **kwargs: Any) -> None:
        with saving_into(save_directory, kwargs) as folder:
            super().save_pretrained(folder, **kwargs)
