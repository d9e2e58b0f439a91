"""Weighs what the trained head, RoBERTa and OWL-ViT each say of every word."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# What is known of a column, whatever the photo and caption.
TRAITS = """one bias thing unlisted long compound prior prior_gap plural log_count rare long_count compound_count
    usual_match usual_share usual_thing""".split()
# What the photo and caption say of it.
INPUTS = "familiar roberta match share thing_share high_match high_share long_roberta long_share known_roberta".split()

_SIGNS, _EXPERTS = 6, 2
_FLOOR = -25.0
_RARE_COUNT = 10.0


class Opinions(NamedTuple):
    """Each is (masks, columns). The last two are 0 for what is not listed."""

    head: Tensor  # log-probabilities, without the training captions' own taste in words
    roberta: Tensor
    match: Tensor  # OWL-ViT's logit of the word at the regions that the mask points at
    share: Tensor  # the log of its share among all words there


class Naming(nn.Module):
    """A word's weight is the sum of two experts': one for what training made familiar, and one that ignores the head.

    Each is log-linear in the inputs and the traits. Its coefficients move with a few signs of the whole mask, such as
    whether the photo bears out what the head would say.
    """

    def __init__(self, columns: int) -> None:
        super().__init__()
        self.traits = nn.Buffer(torch.zeros(len(TRAITS), columns))
        # Without the vision tower's knowledge of words, and with it.
        self.coefficients = nn.Buffer(torch.zeros(2, _SIGNS, _EXPERTS, len(INPUTS) + len(TRAITS)))

    def trait(self, name: str) -> Tensor:
        return trait(self.traits, name)

    def forward(self, opinions: Opinions, vision_words: bool) -> Tensor:
        """(masks, columns) logits."""
        traits = self.traits.float()
        return weigh(self.coefficients[int(vision_words)].float(), *inputs_and_signs(opinions, traits), traits)


def trait(traits: Tensor, name: str) -> Tensor:
    """Here and below, `traits` are (traits, columns), or each mask's own."""
    return traits.select(-2, TRAITS.index(name))


def set_counts(traits: Tensor, log_counts: Tensor) -> None:
    """The traits that follow from the log of one more than how often training met each word."""
    trait(traits, "log_count").copy_(log_counts)
    trait(traits, "rare").copy_(_RARE_COUNT / (_RARE_COUNT + log_counts.expm1()))
    for kind in ("long", "compound"):
        trait(traits, f"{kind}_count").copy_(trait(traits, kind) * log_counts)


def inputs_and_signs(opinions: Opinions, traits: Tensor, stands_for: Tensor | float = 1.0) -> tuple[Tensor, Tensor]:
    """(masks, inputs, columns), and (masks, signs). Each of a sample of the columns `stands_for` several."""
    head, roberta, match, share = opinions
    things, long, listed = trait(traits, "thing"), trait(traits, "long"), 1 - trait(traits, "unlisted")
    familiar, roberta, tokens = head + trait(traits, "bias"), roberta.clamp(min=_FLOOR), (1 - long) * stands_for
    said = familiar.clamp(min=2 * _FLOOR).exp() * tokens
    total = said.sum(dim=1, keepdim=True)
    said = said / total
    inputs = [(familiar - total.log()).clamp(min=_FLOOR), roberta, match, share, share * things]
    inputs += [functional.softplus(match + 2) * listed, functional.softplus(share + 6) * listed]
    inputs += [(roberta + 6) * long, (share + 6) * long, roberta * trait(traits, "log_count") / 5]

    best_match, best_share = ((values + _FLOOR * (1 - things)).amax(dim=1) for values in (match, share))
    noun, expected_noun = (said * things).sum(dim=1), (roberta.exp() * (tokens * things)).sum(dim=1)
    support = (said * things * (share - best_share[:, None])).sum(dim=1)
    signs = [noun - 0.5, said.amax(dim=1) - 0.5, (support / 4).tanh(), (best_match / 4).tanh(), expected_noun - 0.5]
    return torch.stack(inputs, dim=1), torch.stack([torch.ones_like(noun), *signs], dim=1)


def weigh(coefficients: Tensor, inputs: Tensor, signs: Tensor, traits: Tensor) -> Tensor:
    of_inputs, of_traits = torch.tensordot(signs, coefficients, dims=1).tensor_split([len(INPUTS)], dim=-1)
    return torch.logaddexp(*(of_inputs @ inputs + of_traits @ traits).unbind(dim=1))


def first_coefficients() -> Tensor:
    """Before they are fitted: mostly the trained head, and a little of RoBERTa with OWL-ViT."""
    familiar = {"familiar": 1.0, "long": -4.0, "prior_gap": 0.5}
    other = {"one": -3.0, "roberta": 0.8, "share": 0.7, "usual_share": -0.6, "long": -1.0, "prior_gap": 0.5}
    experts = familiar, other | {"log_count": -0.3}
    coefficients = torch.zeros(_SIGNS, _EXPERTS, len(INPUTS) + len(TRAITS))
    coefficients[0] = torch.tensor([[expert.get(name, 0.0) for name in INPUTS + TRAITS] for expert in experts])
    return coefficients
