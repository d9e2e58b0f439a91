"""Weighs what the trained head, RoBERTa and OWL-ViT each say of every word."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

# What is known of a column, whatever the photo and caption.
TRAITS = """one log_count untrained bias thing unlisted long prior prior_gap plural
    usual_match usual_share usual_thing""".split()
_OPINIONS, _SIGNS, _EXPERTS = 5, 6, 2
_FLOOR = -25.0


class Opinions(NamedTuple):
    """Each is (masks, columns). The last two are 0 for what is not listed."""

    head: Tensor  # log-probabilities, without the training captions' own taste in words
    roberta: Tensor
    match: Tensor  # OWL-ViT's logit of the word at the regions that the mask points at
    share: Tensor  # the log of its share among all words there


class Naming(nn.Module):
    """A word's weight is the sum of two experts': one for what training made familiar, and one for the rest.

    Each is log-linear in the opinions and the traits. Its coefficients move with a few signs of the whole mask, such as
    whether the photo bears out what the head would say.
    """

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.traits = nn.Buffer(torch.zeros(columns, len(TRAITS)))
        # Without the vision tower's knowledge of words, and with it.
        self.coefficients = nn.Buffer(torch.zeros(2, _SIGNS, _EXPERTS, _OPINIONS + len(TRAITS)))

    def trait(self, name: str) -> Tensor:
        return self.traits[:, TRAITS.index(name)]

    def forward(self, opinions: Opinions, vision_words: bool) -> Tensor:
        """(masks, columns) logits."""
        inputs, signs = self.inputs(opinions)
        return weigh(self.coefficients[int(vision_words)].float(), inputs, signs, self.traits.float())

    def inputs(self, opinions: Opinions) -> tuple[Tensor, Tensor]:
        """(masks, opinions, columns), and (masks, signs)."""
        head, roberta, match, share = opinions
        things, familiar = self.trait("thing").float(), (head + self.trait("bias")).softmax(dim=1)
        inputs = torch.stack([head.clamp(min=_FLOOR), roberta.clamp(min=_FLOOR), match, share, share * things], dim=1)
        noun = (familiar * things).sum(dim=1)
        best_match, best_share = ((values + _FLOOR * (1 - things)).amax(dim=1) for values in (match, share))
        support = (familiar * things * (share - best_share[:, None])).sum(dim=1)
        signs = [noun - 0.5, familiar.amax(dim=1) - 0.5, (support / 4).tanh(), (best_match / 4).tanh()]
        no_word = roberta.exp() @ self.trait("unlisted").float()
        return inputs, torch.stack([torch.ones_like(noun), *signs, no_word], dim=1)


def weigh(coefficients: Tensor, inputs: Tensor, signs: Tensor, traits: Tensor) -> Tensor:
    """`traits` are (columns, traits), or each mask's own."""
    of_opinions, of_traits = torch.tensordot(signs, coefficients, dims=1).tensor_split([_OPINIONS], dim=-1)
    return torch.logaddexp(*(of_opinions @ inputs + of_traits @ traits.mT).unbind(dim=1))


def first_coefficients() -> Tensor:
    """Before they are fitted: mostly the trained head, and a little of RoBERTa with OWL-ViT."""
    names = [*Opinions._fields, "thing_share", *TRAITS]
    familiar = {"head": 1.0, "bias": 1.0, "long": -3.0, "prior_gap": 0.5}
    other = {
        "one": -3.0,
        "roberta": 0.7,
        "head": 0.3,
        "share": 0.7,
        "usual_share": -0.7,
        "long": -2.0,
        "prior_gap": 0.5,
    }
    coefficients = torch.zeros(_SIGNS, _EXPERTS, len(names))
    coefficients[0] = torch.tensor([[expert.get(name, 0.0) for name in names] for expert in (familiar, other)])
    return coefficients
