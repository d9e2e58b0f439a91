"""The words that a model has been taught: how it keeps them, and how they join its answers.

B is the batch, T the tokens of a caption, Q the objects of a photo, and N the tokens that are named, such as masks.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypedDict, cast

import numpy as np
import torch
from safetensors.torch import load, save
from torch import Tensor, nn
from torch.nn import functional
from transformers import PreTrainedTokenizerBase

from octobert_core.vocabulary import find_word

from .configuration import FORMAT_VERSION, OctoBertConfig, TaughtSettings
from .naming_word_list import windows
from .taught_looks import LOOK_SIZE, with_siglip
from .taught_meanings import LookScores, Meaning, Meanings
from .tensors import Evidence, true_places

KINDS = ("noun", "name", "adjective")

_FORMAT_2_LIFT = 4.0  # what the look of a word of format 2 added to its row


class Entry(NamedTuple):
    """One taught word. A checkpoint has its record as a safetensors file inside `lexicon.records`.

    The config's `learned_details` has that file's length in `bytes`, and the word's `kind`, `plural` and `stand_ins`.
    """

    word: str
    spellings: list[list[int]]  # its token ids in a caption
    row: Tensor  # the fields of `RowParts`, joined; zeros unless the word was described in captions
    record: Mapping[str, Tensor]  # its meaning and its examples; empty for a word of format 1
    kind: str | None = None
    plural: str | None = None
    stand_ins: Mapping[int, float] | None = None  # old tokens that it is like, with weights; None means its own tokens

    @property
    def is_described(self) -> bool:
        """Whether the word rests on what its captions said. In format 2, those are the words with a floor of -1."""
        return "slot" not in self.record and float(self.record.get("floor", -1)) == -1

    @property
    def meaning(self) -> Meaning:
        """A word with a capital is a name, unless its captions or its teacher say otherwise."""
        if self.record.get("is_colour", False):
            sort = "colour"
        elif self.kind == "name" or (self.kind is None and self.word[0].isupper()):
            sort = "name"
        else:
            sort = "noun"
        no_looks = torch.zeros(0, LOOK_SIZE)
        referents = self.record.get("referents", no_looks)
        counters = self.record.get("counters", no_looks)
        return Meaning(referents, counters, sort, has_rivals=not self.is_described)


class RowParts(NamedTuple):
    """The weights of the described words' use, as (words, width)."""

    state: Tensor  # on the word head's state
    appearance: Tensor  # on the object's appearance
    stand_in: Tensor  # on the log-probability of the word's stand-ins
    bias: Tensor


class Details(TypedDict):
    """One item of the config's `learned_details`."""

    kind: str | None
    plural: str | None
    stand_ins: dict[str, float]  # JSON's keys are strings.
    bytes: int  # the size of the word's record


class TaughtOutput(NamedTuple):
    logits: Tensor  # (N, vocabulary + words)
    alignment_logits: Tensor  # (B, Q, positions)
    presence_logits: Tensor | None  # (B, T), NaN where no taught word stands or is suggested


class Cases(NamedTuple):
    """Masks that old words fill."""

    features: Tensor  # (N, width): the word head's state, then the appearance of an object that the mask points at
    log_norms: Tensor  # (N,) of the vocabulary's logits
    tokens: Tensor  # (N,) the right answers


class Background(nn.Module):
    """What a described word must be told apart from: cases of the pre-training data, in 8 bits."""

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.codes = nn.Buffer(torch.zeros(size, width, dtype=torch.uint8))
        self.low = nn.Buffer(torch.zeros(width))
        self.step = nn.Buffer(torch.zeros(width))
        self.log_norms = nn.Buffer(torch.zeros(size))
        self.tokens = nn.Buffer(torch.zeros(size, dtype=torch.int32))

    @classmethod
    def of(cls, cases: Cases) -> "Background":
        low, high = cases.features.aminmax(dim=0)
        step = ((high - low) / 255).clamp(min=1e-8)
        codes = ((cases.features - low) / step).round()
        background = cls(*codes.shape).to(codes.device)
        background.load_state_dict(
            {"codes": codes, "low": low, "step": step, "log_norms": cases.log_norms, "tokens": cases.tokens}
        )
        return background

    def cases(self) -> Cases:
        features = self.codes * self.step.float() + self.low.float()
        return Cases(features, self.log_norms.float(), self.tokens)


class WordTable:
    """What is worked out once from all the entries. Its tensors have a place for each word."""

    def __init__(self, entries: Sequence[Entry], config: OctoBertConfig, device: torch.device) -> None:
        self.settings = TaughtSettings(**config.taught_settings)
        self.meanings = Meanings([entry.meaning for entry in entries], self.settings, device)
        self.is_described = torch.tensor([entry.is_described for entry in entries], device=device)
        self.is_adjective = torch.tensor([entry.kind == "adjective" for entry in entries], device=device)
        self.has_slot = torch.tensor(["slot" in entry.record for entry in entries], device=device)

        # A slot has a bit for each English token that the word can replace. Words of one part of speech have the same
        # slot, so only the distinct ones are unpacked.
        num_tokens = config.text_config.vocab_size
        no_slot = torch.zeros(math.ceil(num_tokens / 8), dtype=torch.uint8)
        packed = torch.stack([entry.record.get("slot", no_slot) for entry in entries]).numpy()
        as_bytes = packed.view(f"V{len(no_slot)}")[:, 0]
        distinct, slot_indices = np.unique(as_bytes, return_inverse=True)
        bits = np.unpackbits(distinct[:, None].view(np.uint8), axis=1, count=num_tokens, bitorder="little")
        self.slots = torch.from_numpy(bits).float().to(device)  # (distinct slots, tokens)
        self.slot_indices = torch.from_numpy(slot_indices).to(device)


class Lexicon(nn.Module):
    """Adds a logit after the vocabulary's for each word. Against all English words together, its odds at a mask are

        the sum over objects of: P(the mask means the object) * membership * use

    Membership is the probability that the object is one of the word's, and comes from `Meanings`. Use is the English
    probability of the word's part of speech, times a preference for narrow words. A word that was described in captions
    has a fitted row for its use instead.
    """

    rows: Tensor | None  # (words, row size)
    edges: Tensor | None  # two rows of bits: whether a token starts, and whether it ends, with a letter or digit
    records: Tensor | None  # each word's record as the bytes of a safetensors file, which no change of dtype rounds

    def __init__(self, config: OctoBertConfig, state_size: int, appearance_size: int) -> None:
        super().__init__()
        self.config = config
        self._row_part_sizes = [state_size, appearance_size, 1, 1]
        self.row_size = sum(self._row_part_sizes)
        for name in ("rows", "edges", "records"):
            self.register_buffer(name, None)
        if config.learned_words:
            self.rows = torch.zeros(len(config.learned_words), self.row_size)
            self.edges = torch.zeros(2, math.ceil(config.text_config.vocab_size / 8), dtype=torch.uint8)
        records_size = sum(details["bytes"] for details in config.learned_details)
        if records_size:
            self.records = torch.zeros(records_size, dtype=torch.uint8)
        self.background: Background | None = None
        if config.background_size:
            self.background = Background(config.background_size, state_size + appearance_size)
        self._table: WordTable | None = None
        self._records_of_table: Tensor | None = None

    # Answering.

    def forward(
        self, logits: Tensor, alignment_logits: Tensor, evidence: Evidence, input_ids: Tensor, looks: Tensor | None
    ) -> TaughtOutput:
        """Add the words to the model's answers. `looks` are the objects', from `object_looks`."""
        assert self.rows is not None
        rows = RowParts(*self.rows.float().split(self._row_part_sizes, dim=1))
        named = true_places(evidence.positions).unbind(dim=1)  # the caption and the position of each named token
        captions = named[0]
        logits = logits.float()
        log_norms = logits.logsumexp(dim=1, keepdim=True)
        log_probs = logits - log_norms

        # `fits` is how well each word suits each object, as (B, Q, words). `use` is (N, Q, words).
        fits = evidence.appearances.float() @ rows.appearance.T
        by_state = evidence.states.float() @ rows.state.T
        by_sentence = by_state + rows.stand_in.T * self._stand_in_log_probs(log_probs) + rows.bias.T
        use = by_sentence[:, None] + fits[captions]
        scores = None
        if self.needs_looks:
            scores = self._look_scores(looks, evidence.siglip, fits)
            use = self._log_use(use, log_probs) + self._log_membership(scores)[captions]
            fits = fits + self._fits_by_look(scores)
        log_odds = (evidence.attention[named][..., None] + use).logsumexp(dim=1)  # (N, words)

        # A word draws the boxes of its own mentions, and of a mask as far as it fills that mask.
        mentions = self._mentions(input_ids)
        is_mask = input_ids.eq(self.config.mask_token_id or -1)[..., None]
        fills = log_odds.new_zeros(mentions.shape)
        fills[named] = functional.pad(log_odds, (1, 0)).softmax(dim=1)[:, 1:]  # English has log-odds of 0.
        strengths = self.settings.mask_pull * fills * is_mask + self._with_nouns(mentions)
        pull = _pull(strengths, fits, evidence.attention)
        pull = functional.pad(pull.mT, (0, alignment_logits.shape[2] - input_ids.shape[1]))

        presence_logits = None
        if scores is not None and looks is not None:
            is_best_taught = log_odds == log_odds.amax(dim=1, keepdim=True)
            beats_english = log_odds > log_probs.amax(dim=1, keepdim=True)
            is_suggested = torch.zeros_like(mentions)
            is_suggested[named] = is_best_taught & beats_english
            presence_logits = self._presence(mentions | (is_suggested & is_mask), scores, fits, evidence.attention)

        all_logits = torch.cat([logits, log_norms + log_odds], dim=1)
        return TaughtOutput(all_logits, alignment_logits + pull, presence_logits)

    def _look_scores(self, looks: Tensor | None, siglip: Tensor | None, fits: Tensor) -> LookScores:
        if looks is None:  # Nothing speaks for or against any object.
            zeros = torch.zeros_like(fits)
            return LookScores(likeness=zeros, evidence=zeros, strict_evidence=zeros, claim=zeros)
        if siglip is not None:
            looks = with_siglip(looks, siglip, photo_embedding=siglip[:, :1])
        return self.table.meanings.score(looks)

    def _log_use(self, by_row: Tensor, log_probs: Tensor) -> Tensor:
        """(N, Q, words): how far the sentence allows each word. `by_row` is what the words' rows say."""
        table = self.table
        slot_log_probs = (log_probs.exp() @ table.slots.T + 1e-12).log()
        allowed = slot_log_probs[:, None, table.slot_indices]
        # A word of format 2 has no slot, and its row tells what the sentence allows.
        allowed = allowed.where(table.has_slot, functional.logsigmoid(by_row + _FORMAT_2_LIFT))
        by_slot = allowed + self.settings.preference * table.meanings.agreements
        return by_row.where(table.is_described, by_slot)

    def _log_membership(self, scores: LookScores) -> Tensor:
        """(B, Q, words): the log-probability that an object is one of a word's, or 0 for a word with no look."""
        table = self.table
        doubts = torch.where(table.is_described, self.settings.described_doubt, table.meanings.doubts)
        alone = functional.logsigmoid(self.settings.naming_slope * (scores.strict_evidence - doubts))
        return (alone + scores.claim) * table.meanings.has_look

    def _fits_by_look(self, scores: LookScores) -> Tensor:
        """(B, Q, words). Rivals count only in a photo that may show the word, so that its English sense can point."""
        likeness = scores.likeness.clamp(max=self.settings.sure_likeness)
        may_be_shown = scores.evidence.sigmoid().amax(dim=1, keepdim=True)
        return self.table.meanings.pulls * likeness + may_be_shown * scores.claim

    def _presence(self, stands_for: Tensor, scores: LookScores, fits: Tensor, attention: Tensor) -> Tensor:
        """(B, T): the log-odds that a token points at one of its word's things. `stands_for` is (B, T, words)."""
        stands_for = stands_for & self.table.meanings.has_look
        is_member = scores.evidence.sigmoid() * scores.claim.exp()
        points_at = (attention + stands_for.float() @ fits.mT).softmax(dim=2)  # (B, T, Q)
        present = ((points_at @ is_member) * stands_for).amax(dim=2)
        return present.logit(eps=1e-6).where(stands_for.any(dim=2), torch.nan)

    def _with_nouns(self, mentions: Tensor) -> Tensor:
        """A phrase is located by its noun, so an adjective draws the token after it too."""
        if not self.needs_looks:
            return mentions
        follows = functional.pad(mentions[:, :-1], (0, 0, 1, 0))
        return mentions | (follows & self.table.is_adjective)

    def _stand_in_log_probs(self, log_probs: Tensor) -> Tensor:
        """(N, words): the log of the weighted sum of each word's stand-ins' probabilities."""
        by_word = []
        for details, spellings in zip(self.details, self.config.learned_spellings, strict=True):
            stand_ins = _stand_ins(details) or dict.fromkeys(own_tokens(spellings), 1.0)
            by_word.append(list(stand_ins.items()))
        width = max(map(len, by_word))
        padded = [pairs + [(0, 0.0)] * (width - len(pairs)) for pairs in by_word]
        tokens, weights = log_probs.new_tensor(padded).unbind(dim=2)
        return (log_probs[:, tokens.long()] + weights.log()).logsumexp(dim=2)

    def _mentions(self, input_ids: Tensor) -> Tensor:
        """(B, T, words): true on the tokens of a word that stands whole, and is not part of a longer taught word."""
        assert self.edges is not None
        device = input_ids.device
        by_word = self.config.learned_spellings
        spellings = [ids for word_spellings in by_word for ids in word_spellings]
        owners = [index for index, word_spellings in enumerate(by_word) for _ in word_spellings]
        width = max(map(len, spellings))
        lengths = input_ids.new_tensor([len(ids) for ids in spellings])
        padded = input_ids.new_tensor([[*ids, *[-1] * (width - len(ids))] for ids in spellings])

        # Where each spelling starts, as (B, T, spellings). The bits are read by division, which an export can trace.
        opens, closes = self.edges[:, input_ids // 8].long() // 2 ** (input_ids % 8) % 2 > 0
        tokens_ahead, stands_whole = windows(input_ids, opens, closes, width)
        is_spelled = ((tokens_ahead[:, :, None] == padded) | (padded < 0)).all(dim=3)
        starts = is_spelled & stands_whole[..., lengths - 1]

        # A spelling covers a token if it starts there, or fewer tokens before it than it is long.
        starts_before = functional.pad(starts.long().cumsum(dim=1), (0, 0, 1, 0))
        positions = torch.arange(input_ids.shape[1], device=device)[:, None]
        earliest_start = (positions + 1 - lengths).clamp(min=0)
        covers = starts_before[:, 1:] > starts_before.gather(1, earliest_start.expand_as(starts))

        covering_lengths = covers * lengths
        is_longest = (covering_lengths > 0) & (covering_lengths == covering_lengths.amax(dim=2, keepdim=True))
        is_owner = input_ids.new_tensor(owners)[:, None] == torch.arange(len(by_word), device=device)
        return is_longest.float() @ is_owner.float() > 0

    # Keeping.

    @property
    def needs_looks(self) -> bool:
        """Whether any word has a record, and so reads DINOv2. Words of format 1 have only their rows."""
        return self.records is not None

    @property
    def settings(self) -> TaughtSettings:
        return TaughtSettings(**self.config.taught_settings)

    @property
    def table(self) -> WordTable:
        assert self.records is not None
        # Loading or moving the model gives it new records. So does an export, but those cannot be read.
        has_new_records = self._records_of_table is not self.records and not torch.compiler.is_exporting()
        if self._table is None or has_new_records or self._table.settings != self.settings:
            with torch.inference_mode(False):
                entries = [self.entry(word) for word in self.config.learned_words]
                self._table = WordTable(entries, self.config, self.records.device)
            self._records_of_table = self.records
        return self._table

    @property
    def details(self) -> list[Details]:
        """One for each word, though the config of format 1 has none."""
        if self.config.learned_details:
            return cast(list[Details], self.config.learned_details)
        return [Details(kind=None, plural=None, stand_ins={}, bytes=0) for _ in self.config.learned_words]

    @property
    def plurals(self) -> list[str | None]:
        return [details["plural"] for details in self.details]

    def entry(self, word: str) -> Entry:
        index = self._index(word)
        assert self.rows is not None
        details = self.details[index]
        record = {}
        if self.records is not None and details["bytes"]:
            record = load(self.records[self._record_slice(index)].cpu().numpy().tobytes())
        return Entry(
            word=self.config.learned_words[index],
            spellings=self.config.learned_spellings[index],
            row=self.rows[index],
            record=record,
            kind=details["kind"],
            plural=details["plural"],
            stand_ins=_stand_ins(details) or None,
        )

    def add(self, entry: Entry, tokenizer: PreTrainedTokenizerBase) -> None:
        """A word that was learned before is replaced."""
        config = self.config
        row = entry.row[None]
        packed = b""
        if entry.record:
            packed = save({name: value.cpu().clone() for name, value in entry.record.items()})
        if find_word(config.learned_words, entry.word) is not None:
            self.remove(entry.word)

        if self.edges is None:
            self.edges = _token_edges(tokenizer, config.text_config.vocab_size).to(row.device)
        if packed:
            record = torch.frombuffer(bytearray(packed), dtype=torch.uint8).to(row.device)
            self.records = record if self.records is None else torch.cat([self.records, record])
        self.rows = row if self.rows is None else torch.cat([self.rows, row.to(self.rows)])
        self._table = None

        stand_ins = {str(token): weight for token, weight in (entry.stand_ins or {}).items()}
        details = Details(kind=entry.kind, plural=entry.plural, stand_ins=stand_ins, bytes=len(packed))
        config.mask_token_id = tokenizer.mask_token_id
        config.format_version = FORMAT_VERSION
        config.learned_details = [dict(one) for one in [*self.details, details]]
        config.learned_words = [*config.learned_words, entry.word]
        config.learned_spellings = [*config.learned_spellings, entry.spellings]

    def remove(self, word: str) -> None:
        config = self.config
        removed = self._index(word)
        assert self.rows is not None
        kept = [index for index in range(len(self.rows)) if index != removed]
        if self.records is not None:
            gap = self._record_slice(removed)
            records = torch.cat([self.records[: gap.start], self.records[gap.stop :]])
            self.records = records if len(records) else None
        if kept:
            self.rows = self.rows[kept]
        else:
            self.rows = None
            self.edges = None
        self._table = None
        config.learned_details = [dict(self.details[index]) for index in kept]
        config.learned_spellings = [config.learned_spellings[index] for index in kept]
        config.learned_words = [config.learned_words[index] for index in kept]

    def set_background(self, cases: Cases) -> None:
        self.background = Background.of(cases)
        self.config.background_size = len(cases.tokens)

    def _index(self, word: str) -> int:
        words = self.config.learned_words
        index = find_word(words, word)
        if index is None:
            raise ValueError(f"the model has not learned {word!r}; it has learned {', '.join(words) or 'no word'}")
        return index

    def _record_slice(self, index: int) -> slice:
        sizes = [details["bytes"] for details in self.details]
        start = sum(sizes[:index])
        return slice(start, start + sizes[index])


def own_tokens(spellings: Sequence[Sequence[int]]) -> list[int]:
    """The tokens that spell a word by themselves. Where there is none, any will do, since its weight is 0."""
    return [ids[0] for ids in spellings if len(ids) == 1] or [0]


def _stand_ins(details: Details) -> dict[int, float]:
    """The details of format 2 lack the key."""
    return {int(token): weight for token, weight in details.get("stand_ins", {}).items()}


def _pull(strengths: Tensor, fits: Tensor, attention: Tensor) -> Tensor:
    """(B, T, Q), to add to the alignment. It ranks a token's objects anew, and leaves their total alignment as it is.

    `strengths` is (B, T, words): how strongly each word draws each token's boxes.
    """
    pull = strengths @ fits.mT
    growth = (attention + pull).logsumexp(dim=2, keepdim=True)
    return pull - growth * strengths.any(dim=2, keepdim=True)


def _token_edges(tokenizer: PreTrainedTokenizerBase, num_tokens: int) -> Tensor:
    """Only Latin letters count, since other scripts come as bytes and often have no spaces between words."""
    tokens = [token or " " for token in tokenizer.convert_ids_to_tokens(list(range(num_tokens)))]
    opens = [token[0].isascii() and token[0].isalnum() for token in tokens]
    closes = [token[-1].isascii() and token[-1].isalnum() for token in tokens]
    return torch.from_numpy(np.packbits([opens, closes], axis=1, bitorder="little"))
