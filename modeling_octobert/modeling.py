"""OctoBERT: towers -> features -> encoder -> object decoder -> text decoder -> heads -> the recipe's loss."""

import os
from collections.abc import Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedConfig, PreTrainedModel
from transformers import initialization as init
from transformers.dynamic_module_utils import custom_object_save
from transformers.utils import SAFE_WEIGHTS_NAME, cached_file

from .configuration import MAX_TOKENS, OctoBertConfig
from .layers import Attention, Encoder, Layer, ObjectDecoder, TextDecoder
from .lexicon import Lexicon
from .pipeline import GroundedFillMaskPipeline
from .recipes import PARTS
from .records import IGNORED, Counts, Evidence, Features, OctoBertOutput, PhotoFeatures, Targets
from .tower_weights import TOWERS, read_tensors, stock_weights

_HUB_ACCESS = ("cache_dir", "force_download", "local_files_only", "proxies", "token")
_HUB_PLACE = ("revision", "subfolder")  # of the checkpoint, never of its towers


def count_targets(labels: Tensor, target_tokens: Tensor) -> Tensor:
    """The fields of `Counts` for one batch."""
    return torch.stack([(labels != IGNORED).sum(), target_tokens.any(dim=2).sum(), target_tokens.any(dim=1).sum()])


class OctoBertForGroundedMaskedLM(PreTrainedModel):
    """Names the masked words of a caption, and locates what its words refer to."""

    config: OctoBertConfig
    config_class = OctoBertConfig
    input_modalities = ("image", "text")
    supports_gradient_checkpointing = True
    accepts_loss_kwargs = False
    _supports_sdpa = True

    def __init__(self, config: OctoBertConfig) -> None:
        super().__init__(config)
        parts = PARTS[config.recipe]
        self.text_tower = parts.text_tower(config.text_config)
        self.vision_tower = parts.vision_tower(config)
        self.embeddings = parts.embeddings(config)
        self.encoder = Encoder(config, parts.layer_style)
        self.object_decoder = ObjectDecoder(config, parts.layer_style)
        self.text_decoder = TextDecoder(config, parts.layer_style)
        self.heads = parts.heads(config)
        self.lexicon = Lexicon(config, *self.heads.evidence_sizes)
        self.post_init()
        self._freeze()

    def forward(
        self,
        input_ids: Tensor,
        pixel_values: Tensor | None = None,
        attention_mask: Tensor | None = None,
        pixel_mask: Tensor | None = None,
        labels: Tensor | None = None,
        target_boxes: Tensor | None = None,
        target_tokens: Tensor | None = None,
        *,
        photo_features: PhotoFeatures | None = None,
        text_states: Tensor | None = None,
        twins: Mapping[nn.Module, nn.Module] | None = None,
        word_positions: Tensor | None = None,
        word_sample: tuple[Tensor, Tensor] | None = None,
        target_counts: Tensor | None = None,
        output_evidence: bool = False,
        return_dict: bool = True,
    ) -> OctoBertOutput | tuple[Any, ...]:
        """
        Args:
            input_ids, pixel_values, attention_mask, pixel_mask: from `OctoBertProcessor`.
            labels: (batch, tokens): the right token where a word is to be predicted, and -100 elsewhere.
            target_boxes: (batch, boxes, 4) as cx, cy, w, h in 0..1.
            target_tokens: (batch, boxes, tokens): true where the token names the box. A padded box has none.
            photo_features, text_states: kept outputs of `encode_photos` and `encode_text`, to skip that tower.
            twins: for the pipeline: faster copies to run in the place of these parts of the model.
            word_positions: (batch, tokens): compute logits only where this is true.
            word_sample: ascending token ids that hold every label, and the log of how many tokens each stands
                for. Logits and the word loss then cover these alone: a sampled softmax, for training.
            target_counts: what to average the loss over, if this batch is part of a larger one.
        """
        if input_ids.shape[1] > MAX_TOKENS:
            raise ValueError(f"input_ids has {input_ids.shape[1]} tokens, and the limit is {MAX_TOKENS}")
        text_mask = (
            input_ids != self.config.text_config.pad_token_id if attention_mask is None else attention_mask.bool()
        )
        if photo_features is None:
            if pixel_values is None:
                raise ValueError("pixel_values is missing: the model needs a photo for each caption")
            photo_features = self.encode_photos(pixel_values, pixel_mask)
        if len(photo_features.states) != len(input_ids):
            raise ValueError(f"got {len(photo_features.states)} photos for {len(input_ids)} captions")
        if text_states is None:
            text_states = self.encode_text(input_ids, text_mask)
        features = Features(photo_features, input_ids, text_states, text_mask)

        def run(part: nn.Module, *inputs: Any) -> Any:
            return (twins or {}).get(part, part)(*inputs)

        embedded = run(self.embeddings, features, self.text_tower)
        memory = run(self.encoder, embedded)
        visual, text = memory.split([photo_features.states.shape[1], input_ids.shape[1]], dim=1)
        objects = run(self.object_decoder, self.embeddings.queries(embedded, visual), memory, embedded.positions)
        text = run(self.text_decoder, text, embedded.text_bias, objects)
        grounding = self.heads.ground(features, embedded, objects, text)

        positions = torch.ones_like(text_mask) if word_positions is None else word_positions.bool()
        words = self.heads.word_states(self.embeddings, self.text_tower, features, objects, text, grounding, positions)
        last = self.heads.vocabulary_layer(self.text_tower)
        if word_sample is None:
            logits = run(last, words)
        else:
            ids, log_weights = word_sample
            logits = functional.linear(words, last.weight.index_select(0, ids), last.bias[ids] + log_weights)

        evidence, alignment_logits = None, grounding.alignment_logits[-1]
        if output_evidence or self.config.learned_words:
            evidence = Evidence(positions, words, *self.heads.referents(features, objects, grounding))
        if self.config.learned_words and word_sample is None:
            with torch.autocast(input_ids.device.type, enabled=False):
                logits, alignment_logits = self.lexicon(logits, alignment_logits, evidence, input_ids)

        loss, terms = None, None
        if labels is not None or target_boxes is not None or target_tokens is not None:
            labels = torch.full_like(input_ids, IGNORED) if labels is None else labels
            targets = checked_targets(labels, target_boxes, target_tokens)
            totals = count_targets(labels, targets.tokens) if target_counts is None else target_counts
            counts = Counts(*totals.clamp(min=1))
            answers = labels[positions]
            if word_sample is not None:
                answers = answers.where(answers == IGNORED, torch.searchsorted(word_sample[0], answers))
            parts = PARTS[self.config.recipe]
            with torch.autocast(input_ids.device.type, enabled=False):
                terms = {"mlm": functional.cross_entropy(logits.float(), answers, reduction="sum") / counts.words}
                if target_boxes is not None:
                    terms |= parts.box_losses(self.config, features, grounding, targets, counts)
            loss = torch.stack([parts.loss_weights[name.split("/")[0]] * term for name, term in terms.items()]).sum()

        output = OctoBertOutput(
            loss=loss,
            loss_dict=terms,
            logits=logits.unflatten(0, input_ids.shape) if word_positions is None else logits,
            pred_boxes=grounding.boxes[-1],
            alignment_logits=alignment_logits,
            layer_outputs={name: value for name, value in grounding._asdict().items() if value is not None},
            evidence=evidence if output_evidence else None,
        )
        return output if return_dict else output.to_tuple()

    def encode_photos(self, pixel_values: Tensor, pixel_mask: Tensor | None = None) -> PhotoFeatures:
        return self.vision_tower(pixel_values, pixel_mask)

    def encode_text(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.text_tower.base_model(input_ids, attention_mask=attention_mask).last_hidden_state

    def forget_word(self, word: str) -> None:
        """Undo `learn_word`."""
        self.lexicon.remove(word)

    def get_input_embeddings(self) -> nn.Module:
        return self.text_tower.get_input_embeddings()

    def train(self, mode: bool = True) -> Self:
        """Frozen towers stay in evaluation mode: no dropout, and batch norms keep their statistics."""
        super().train(mode)
        for name in PARTS[self.config.recipe].frozen:
            getattr(self, name).eval()
        return self

    def _freeze(self) -> None:
        for name in PARTS[self.config.recipe].frozen:
            getattr(self, name).requires_grad_(False).eval()

    def _init_weights(self, module: nn.Module) -> None:
        # Matrices inside the transformer are Xavier-uniform, and everything else has PyTorch's default.
        if isinstance(module, Attention):
            for projection in (module.in_proj, module.out_proj):
                init.xavier_uniform_(projection.weight)
                init.zeros_(projection.bias)
        elif isinstance(module, Layer):
            init.xavier_uniform_(module.expand.weight)
            init.xavier_uniform_(module.contract.weight)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=1.0 if module.embedding_dim == self.config.hidden_size else 0.1)
        elif isinstance(module, nn.Linear | nn.LayerNorm):
            module.reset_parameters()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: str | os.PathLike[str], *args: Any, **kwargs: Any) -> Any:
        """Load a full checkpoint, or a thin one and its towers. A missing or stray weight is an error."""
        path = os.fspath(pretrained_model_name_or_path)
        access = {name: kwargs.pop(name) for name in _HUB_ACCESS if name in kwargs}
        place = {name: kwargs.pop(name) for name in _HUB_PLACE if name in kwargs}
        config = kwargs.pop("config", None)
        if not isinstance(config, PreTrainedConfig):
            config, kwargs = OctoBertConfig.from_pretrained(
                config or path, return_unused_kwargs=True, **access, **place, **kwargs
            )
        state = read_tensors(cached_file(path, SAFE_WEIGHTS_NAME, **access, **place))
        if not any(key.startswith("text_tower.") for key in state):
            with torch.device("meta"):
                keys = cls(config)._tower_parameters()
            state |= stock_weights(config, keys, **access)

        config.name_or_path = path
        return cls._from_state(config, state, *args, **kwargs)

    @classmethod
    def _from_state(cls, config: OctoBertConfig, state: dict[str, Tensor], *args: Any, **kwargs: Any) -> Any:
        """Build the model around a complete set of weights, with the options of `from_pretrained`."""
        path, wants_info = config.name_or_path, kwargs.pop("output_loading_info", False)
        options = {"output_loading_info": True, "ignore_mismatched_sizes": True}  # so that faults are reported below
        model, info = super().from_pretrained(None, *args, config=config, state_dict=state, **kwargs | options)
        for fault in ("missing", "unexpected", "mismatched"):
            if keys := info[f"{fault}_keys"]:
                raise OSError(f"{path}: {len(keys)} {fault} weights, such as {min(keys)}")
        model.name_or_path = model.config.name_or_path = path
        model._freeze()  # loading makes every parameter trainable again
        return (model, info) if wants_info else model

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], *, with_towers: bool = False, **kwargs: Any
    ) -> None:
        """Save the weights and the code. `compact` leaves out unchanged towers, unless `with_towers` is set."""
        state = kwargs.pop("state_dict", None) or self.state_dict()
        if PARTS[self.config.recipe].thin and not with_towers and self._has_stock_towers(state):
            left_out = self._tower_parameters()
            state = {key: value for key, value in state.items() if key not in left_out}
        if kwargs.get("is_main_process", True):
            os.makedirs(save_directory, exist_ok=True)
            custom_object_save(GroundedFillMaskPipeline, save_directory)
        super().save_pretrained(save_directory, state_dict=state, **kwargs)

    def _tower_parameters(self) -> set[str]:
        return {key for key, _ in self.named_parameters(remove_duplicate=False) if key.startswith(TOWERS)}

    def _has_stock_towers(self, state: dict[str, Tensor]) -> bool:
        try:
            stock = stock_weights(self.config, self._tower_parameters(), local_files_only=True)
        except OSError:
            return False
        return all(torch.equal(value.to(state[key]), state[key]) for key, value in stock.items())


def checked_targets(labels: Tensor, boxes: Tensor | None, tokens: Tensor | None) -> Targets:
    if (boxes is None) != (tokens is None):
        raise ValueError("target_boxes and target_tokens go together")
    batch, length = labels.shape
    if boxes is None or tokens is None or not boxes.shape[1]:
        boxes, tokens = labels.new_zeros(batch, 1, 4), labels.new_zeros(batch, 1, length)
    if boxes.shape[::2] != (batch, 4) or tokens.shape != (batch, boxes.shape[1], length):
        raise ValueError(
            f"expected target_boxes of ({batch}, boxes, 4) and target_tokens of ({batch}, boxes, {length}), "
            f"got {tuple(boxes.shape)} and {tuple(tokens.shape)}"
        )
    return Targets(boxes.float(), tokens.bool(), labels != IGNORED)
