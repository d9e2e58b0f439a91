"""The words that a model has been taught. Each owns one row of weights, and nothing else changes for it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from .configuration import OctoBertConfig
from .tensors import Evidence
from .vocabulary import find_word

MASK_PULL = 0.5  # how far a word's appearance draws the boxes of a mask that it is sure to fill,
MENTION_PULL = 1.0  # and those of its own tokens in a caption


class Cases(NamedTuple):
    """Masks that old words fill."""

    features: Tensor  # (N, width): the word head's state, then the appearance of an object that the mask points at
    log_norms: Tensor  # (N,) of the vocabulary's logits
    tokens: Tensor  # (N,) the right answers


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
    own token if it has one, and in the appearance of its referent, which is any object that the mask points at.
    """

    def __init__(self, config: OctoBertConfig, state_size: int, appearance_size: int) -> None:
        super().__init__()
        self.config = config
        self.sizes = [state_size, appearance_size, 1, 1]  # then the token's weight, and the bias
        words, cases = len(config.learned_words), config.background_size
        self.register_buffer("rows", torch.zeros(words, sum(self.sizes)) if words else None)
        # Two rows of bits: whether a token starts, and whether it ends, with a letter or digit.
        bits = torch.zeros(2, -(-config.text_config.vocab_size // 8), dtype=torch.uint8)
        self.register_buffer("edges", bits if words else None)
        self.background = Background(cases, state_size + appearance_size) if cases else None

    rows: Tensor | None
    edges: Tensor | None

    def forward(
        self, logits: Tensor, alignment_logits: Tensor, evidence: Evidence, input_ids: Tensor
    ) -> tuple[Tensor, Tensor]:
        """(selected tokens, vocabulary) logits and (batch, objects, positions) alignment, with the words added."""
        if self.rows is None:
            return logits, alignment_logits
        state, appearance, own, bias = self.rows.float().split(self.sizes, dim=1)
        logits, selected = logits.float(), evidence.positions
        fits = (evidence.appearances.float() @ appearance.T)[:, None]  # (B, 1, Q, W)
        attention = evidence.attention[..., None]  # (B, T, Q, 1)
        log_norms = logits.logsumexp(dim=1, keepdim=True)
        tokens = [logits[:, own_tokens(spellings)].logsumexp(dim=1) for spellings in self.config.learned_spellings]
        odds = (attention + fits).logsumexp(dim=2)[selected] + evidence.states.float() @ state.T
        odds = odds + own.T * (torch.stack(tokens, dim=1) - log_norms) + bias.T

        belief = odds.new_zeros(*input_ids.shape, len(tokens))
        belief[selected] = nn.functional.pad(odds, (1, 0)).softmax(dim=1)[:, 1:]
        belief = MASK_PULL * belief * input_ids.eq(self.config.mask_token_id or -1)[..., None]
        belief = belief + MENTION_PULL * self._mentions(input_ids)
        pull = belief @ fits[:, 0].mT  # (B, T, Q)
        # Objects change places, and the token's total alignment stays.
        pull = pull - (evidence.attention + pull).logsumexp(dim=2, keepdim=True) * belief.any(dim=2, keepdim=True)
        pull = nn.functional.pad(pull.mT, (0, alignment_logits.shape[2] - input_ids.shape[1]))
        return torch.cat([logits, log_norms + odds], dim=1), alignment_logits + pull

    def _mentions(self, input_ids: Tensor) -> Tensor:
        """(batch, tokens, words): true on the tokens of a word that stands whole."""
        assert self.edges is not None
        opens, closes = (self.edges[:, input_ids // 8] >> input_ids % 8 & 1).bool()
        apart = nn.functional.pad(~(closes[:, :-1] & opens[:, 1:]), (1, 1), value=True)  # before each token
        found = input_ids.new_zeros(*input_ids.shape, len(self.config.learned_words), dtype=torch.bool)
        for word, spellings in enumerate(self.config.learned_spellings):
            for ids in (ids for ids in spellings if len(ids) <= input_ids.shape[1]):
                starts = (input_ids.unfold(1, len(ids), 1) == input_ids.new_tensor(ids)).all(dim=2)
                starts &= apart[:, : -len(ids)] & apart[:, len(ids) :]
                for offset in range(len(ids)):
                    found[:, offset : offset + starts.shape[1], word] |= starts
        return found

    def add(self, word: str, spellings: Sequence[Sequence[int]], row: Tensor, tokenizer: Any) -> None:
        """A word that was learned before is replaced."""
        if find_word(self.config.learned_words, word) is not None:
            self.remove(word)
        if self.edges is None:
            self.edges = _edges(tokenizer, self.config.text_config.vocab_size).to(row.device)
        self.config.mask_token_id = tokenizer.mask_token_id
        self.rows = row[None] if self.rows is None else torch.cat([self.rows, row[None].to(self.rows)])
        self.config.learned_words = [*self.config.learned_words, word]
        self.config.learned_spellings = [*self.config.learned_spellings, [list(ids) for ids in spellings]]

    def remove(self, word: str) -> None:
        words = self.config.learned_words
        if self.rows is None or (place := find_word(words, word)) is None:
            raise ValueError(f"the model has not learned {word!r}; it has learned {', '.join(words) or 'no word'}")
        kept = [index for index in range(len(words)) if index != place]
        self.rows, self.edges = (self.rows[kept], self.edges) if kept else (None, None)
        self.config.learned_spellings = [self.config.learned_spellings[index] for index in kept]
        self.config.learned_words = [words[index] for index in kept]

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
