"""The words that a model has been taught. Each owns a row of weights and a record of its examples."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn

from .configuration import FORMAT_VERSION, OctoBertConfig
from .looks import Looks
from .tensors import Evidence, true_places
from .vocabulary import find_word
from .word_list import windows

MASK_PULL = 0.5  # how far a word's appearance draws the boxes of a mask that it is sure to fill,
MENTION_PULL = 1.0  # and those of its own tokens in a caption


class Cases(NamedTuple):
    """Masks that old words fill."""

    features: Tensor  # (N, width): the word head's state, then the appearance of an object that the mask points at
    log_norms: Tensor  # (N,) of the vocabulary's logits
    tokens: Tensor  # (N,) the right answers


class Entry(NamedTuple):
    """One taught word."""

    word: str
    spellings: list[list[int]]  # its token ids in a caption
    row: Tensor
    record: Mapping[str, Tensor]  # what `Looks` reads, and its examples. Empty for a word of format 1
    kind: str | None = None
    plural: str | None = None
    stand_ins: Mapping[int, float] | None = None  # old tokens that it is like, and their weights; or else its own


class Taught(NamedTuple):
    logits: Tensor  # (selected tokens, vocabulary + words)
    alignment_logits: Tensor  # (B, Q, positions)
    presence_logits: Tensor | None  # (B, T), NaN where no taught word stands or is said


class Background(nn.Module):
    """What a new word must be told apart from: cases of the pre-training data, in 8 bits."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.codes = nn.Buffer(torch.zeros(size, width, dtype=torch.uint8))
        self.low, self.step = nn.Buffer(torch.zeros(width)), nn.Buffer(torch.zeros(width))
        self.log_norms = nn.Buffer(torch.zeros(size))
        self.tokens = nn.Buffer(torch.zeros(size, dtype=torch.int32))

    def cases(self) -> Cases:
        return Cases(self.codes * self.step.float() + self.low.float(), self.log_norms.float(), self.tokens)


class Lexicon(nn.Module):
    """Adds a logit after the vocabulary's for each word.

    Against all old words together, a word's log-odds are linear in the word head's state, in the log-probability of its
    stand-ins, and in the appearance of its referent, which is any object that the mask points at.
    DINOv2's look of that object adds to them. Look-alike words pool their odds for it, and divide them by its look.
    """

    def __init__(self, config: OctoBertConfig, state_size: int, appearance_size: int) -> None:
        super().__init__()
        self.config = config
        self.sizes = [state_size, appearance_size, 1, 1]  # then the stand-ins' weight, and the bias
        words, cases = len(config.learned_words), config.background_size
        self.register_buffer("rows", torch.zeros(words, sum(self.sizes)) if words else None)
        # Two rows of bits: whether a token starts, and whether it ends, with a letter or digit.
        bits = torch.zeros(2, -(-config.text_config.vocab_size // 8), dtype=torch.uint8)
        self.register_buffer("edges", bits if words else None)
        # The words' records, each as the bytes of a safetensors file, so that no change of dtype rounds them.
        size = sum(details["bytes"] for details in config.learned_details)
        self.register_buffer("records", torch.zeros(size, dtype=torch.uint8) if size else None)
        self.background = Background(cases, state_size + appearance_size) if cases else None
        self._looks: tuple[Tensor, Looks] | None = None  # and the records that they were made of

    rows: Tensor | None
    edges: Tensor | None
    records: Tensor | None

    def forward(
        self, logits: Tensor, alignment_logits: Tensor, evidence: Evidence, input_ids: Tensor, looks: Tensor | None
    ) -> Taught:
        """Adds the words. `looks` are the objects'."""
        assert self.rows is not None
        state, appearance, own, bias = self.rows.float().split(self.sizes, dim=1)
        logits, selected = logits.float(), true_places(evidence.positions).unbind(dim=1)
        log_norms = logits.logsumexp(dim=1, keepdim=True)
        context = evidence.states.float() @ state.T + own.T * (self._stand_in_logits(logits) - log_norms) + bias.T
        fits, photos = evidence.appearances.float() @ appearance.T, selected[0]  # (B, Q, W), (N,)
        odds = evidence.attention[selected][..., None] + fits[photos] + context[:, None]  # (N, Q, W)
        if looks is not None:
            seen = self.looks(looks)
            odds = odds + seen.fit[photos]
            # However sure the caption makes a word, it stays under the limit that the object's look sets.
            excess = nn.functional.softplus(odds.logsumexp(dim=1, keepdim=True)) - seen.limit[photos]
            odds = self.looks.pooled(odds - nn.functional.softplus(excess)) + seen.claim[photos]
            fits = fits + seen.fit + seen.claim + nn.functional.logsigmoid(seen.limit)
        odds = odds.logsumexp(dim=1)

        belief, mentions = odds.new_zeros(*input_ids.shape, len(self.rows)), self._mentions(input_ids)
        belief[selected] = nn.functional.pad(odds, (1, 0)).softmax(dim=1)[:, 1:]
        masks = input_ids.eq(self.config.mask_token_id or -1)[..., None]
        belief = MASK_PULL * belief * masks + MENTION_PULL * mentions
        pull = belief @ fits.mT  # (B, T, Q)
        # Objects change places, and the token's total alignment stays.
        pull = pull - (evidence.attention + pull).logsumexp(dim=2, keepdim=True) * belief.any(dim=2, keepdim=True)
        pull = nn.functional.pad(pull.mT, (0, alignment_logits.shape[2] - input_ids.shape[1]))

        presence = None
        if looks is not None:
            said, best = torch.zeros_like(mentions), log_norms + odds.amax(dim=1, keepdim=True)
            said[selected] = (log_norms + odds == best) & (best > logits.amax(dim=1, keepdim=True))
            meant = (mentions | (said & masks)) & self.looks.tells_presence
            # Of the object that the token would mean with no rival: some scrap of any dog passes for each dog's.
            objects = (evidence.attention + meant.float() @ seen.fit.mT).softmax(dim=2)  # (B, T, Q)
            shown = ((objects @ seen.presence.sigmoid()) * meant).amax(dim=2)
            presence = shown.logit(eps=1e-6).where(meant.any(dim=2), torch.nan)
        return Taught(torch.cat([logits, log_norms + odds], dim=1), alignment_logits + pull, presence)

    @property
    def looks(self) -> Looks:
        assert self.records is not None
        # An export puts stand-ins in the buffers' places.
        if self._looks is None or (self._looks[0] is not self.records and not torch.compiler.is_exporting()):
            with torch.inference_mode(False):
                entries = [self.entry(word) for word in self.config.learned_words]
                made = Looks([entry.record for entry in entries], [e.kind for e in entries], self.records.device)
            self._looks = self.records, made
        return self._looks[1]

    def _stand_in_logits(self, logits: Tensor) -> Tensor:
        """(N, words)."""
        pairs = [
            [(int(token), weight) for token, weight in details.get("stand_ins", {}).items()]
            or [(token, 1.0) for token in own_tokens(spellings)]
            for details, spellings in zip(self.details, self.config.learned_spellings, strict=True)
        ]
        width = max(map(len, pairs))
        tokens, weights = logits.new_tensor([own + [(0, 0.0)] * (width - len(own)) for own in pairs]).unbind(dim=2)
        return (logits[:, tokens.long()] + weights.log()).logsumexp(dim=2)

    def _mentions(self, input_ids: Tensor) -> Tensor:
        """(batch, tokens, words): true on the tokens of a word that stands whole."""
        assert self.edges is not None
        owners, spellings = zip(
            *((word, ids) for word, forms in enumerate(self.config.learned_spellings) for ids in forms), strict=True
        )
        width, lengths = max(map(len, spellings)), input_ids.new_tensor(list(map(len, spellings)))
        wanted = input_ids.new_tensor([[*ids, *[-1] * (width - len(ids))] for ids in spellings])
        opens, closes = self.edges[:, input_ids // 8].long() // 2 ** (input_ids % 8) % 2 > 0
        tokens, whole = windows(input_ids, opens, closes, width)
        starts = ((tokens[:, :, None] == wanted) | (wanted < 0)).all(dim=3) & whole[..., lengths - 1]
        begun = nn.functional.pad(starts.long().cumsum(dim=1), (0, 0, 1, 0))  # before each token, by spelling
        earliest = (torch.arange(input_ids.shape[1], device=begun.device)[:, None] + 1 - lengths).clamp(min=0)
        inside = begun[:, 1:] - begun.gather(1, earliest.expand_as(starts))
        owned = input_ids.new_tensor(owners)[:, None] == torch.arange(1 + owners[-1], device=begun.device)
        return inside.float() @ owned.float() > 0

    @property
    def details(self) -> list[dict[str, Any]]:
        """One for each word: the config of format 1 has none."""
        blank: dict[str, Any] = {"kind": None, "plural": None, "stand_ins": {}, "bytes": 0}
        return self.config.learned_details or [blank] * len(self.config.learned_words)

    def _place(self, word: str) -> tuple[int, int, int]:
        """Among the words, and where its record starts and ends."""
        words = self.config.learned_words
        if (place := find_word(words, word)) is None:
            raise ValueError(f"the model has not learned {word!r}; it has learned {', '.join(words) or 'no word'}")
        sizes = [details["bytes"] for details in self.details[: place + 1]]
        return place, sum(sizes[:-1]), sum(sizes)

    def entry(self, word: str) -> Entry:
        (place, start, end), config = self._place(word), self.config
        assert self.rows is not None
        record = {} if self.records is None or start == end else load(self.records[start:end].cpu().numpy().tobytes())
        details = self.details[place]
        stand_ins = {int(token): weight for token, weight in details.get("stand_ins", {}).items()} or None
        spelled = config.learned_words[place], config.learned_spellings[place]
        return Entry(*spelled, self.rows[place], record, details["kind"], details["plural"], stand_ins)

    def add(self, entry: Entry, tokenizer: Any) -> None:
        """A word that was learned before is replaced."""
        config, row = self.config, entry.row[None]
        packed = save({name: value.cpu().clone() for name, value in entry.record.items()}) if entry.record else b""
        if find_word(config.learned_words, entry.word) is not None:
            self.remove(entry.word)
        if self.edges is None:
            self.edges = _edges(tokenizer, config.text_config.vocab_size).to(row.device)
        if packed:
            record = torch.frombuffer(bytearray(packed), dtype=torch.uint8).to(row.device)
            self.records = record if self.records is None else torch.cat([self.records, record])
        self.rows = row if self.rows is None else torch.cat([self.rows, row.to(self.rows)])
        config.mask_token_id, config.format_version, self._looks = tokenizer.mask_token_id, FORMAT_VERSION, None
        stand_ins = {str(token): weight for token, weight in (entry.stand_ins or {}).items()}  # as JSON has its keys
        details = {"kind": entry.kind, "plural": entry.plural, "stand_ins": stand_ins, "bytes": len(packed)}
        config.learned_details = [*self.details, details]
        config.learned_words = [*config.learned_words, entry.word]
        config.learned_spellings = [*config.learned_spellings, entry.spellings]

    def remove(self, word: str) -> None:
        (place, start, end), config = self._place(word), self.config
        assert self.rows is not None
        kept = [index for index in range(len(self.rows)) if index != place]
        if self.records is not None:
            records = torch.cat([self.records[:start], self.records[end:]])
            self.records = records if len(records) else None
        self.rows, self.edges = (self.rows[kept], self.edges) if kept else (None, None)
        config.learned_details = [self.details[index] for index in kept]
        config.learned_spellings = [config.learned_spellings[index] for index in kept]
        config.learned_words = [config.learned_words[index] for index in kept]

    def set_background(self, cases: Cases) -> None:
        background = Background(*cases.features.shape).to(cases.features.device)
        low, high = cases.features.aminmax(dim=0)
        step = ((high - low) / 255).clamp(min=1e-8)
        codes = ((cases.features - low) / step).round()
        background.load_state_dict(
            {"codes": codes, "low": low, "step": step, "log_norms": cases.log_norms, "tokens": cases.tokens}
        )
        self.background, self.config.background_size = background, len(codes)


def _edges(tokenizer: Any, size: int) -> Tensor:
    tokens = [token or " " for token in tokenizer.convert_ids_to_tokens(range(size))]
    # Other scripts come as bytes, and often have no spaces.
    edges = [[token[end].isascii() and token[end].isalnum() for token in tokens] for end in (0, -1)]
    return torch.from_numpy(np.packbits(edges, axis=1, bitorder="little"))


def own_tokens(spellings: Sequence[Sequence[int]]) -> list[int]:
    """The tokens that spell a word by themselves. Where there is none, any will do, since its weight is 0."""
    return [ids[0] for ids in spellings if len(ids) == 1] or [0]
