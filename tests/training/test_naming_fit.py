import math
from types import SimpleNamespace

import pytest
import torch

from modeling_octobert.model.naming import INPUTS, TRAITS, Naming, Opinions, set_counts
from modeling_octobert.training.naming_fit import Shortlists, fit_naming, hide

WORDS, UNMET = 40, 10  # the last ones were never trained on, and are never right in the tuning cases


def world():
    naming = Naming(WORDS)
    for name in ("one", "thing"):
        naming.trait(name).fill_(1)
    naming.trait("bias")[-UNMET:] = -9
    set_counts(naming.traits, torch.tensor([math.log(50)] * (WORDS - UNMET) + [0] * UNMET))
    return SimpleNamespace(naming=naming, word_list=SimpleNamespace(column_rows=torch.arange(1, WORDS + 1)))


def opinions(right, generator):
    """Both towers lean to the right word. The head is sure of it, if it was trained on it."""
    truth = torch.nn.functional.one_hot(right, WORDS).float()
    head, roberta, share = (
        (lean * truth + torch.randn(truth.shape, generator=generator)).log_softmax(dim=1)
        for lean in (6 * (right < WORDS - UNMET)[:, None], 3, 3)
    )
    return Opinions(head, roberta, share, share)


@pytest.fixture(scope="module")
def fitted():
    vocabulary, generator = world(), torch.Generator().manual_seed(0)
    right = torch.randint(WORDS - UNMET, (400,), generator=generator)
    columns = (right[:, None] + torch.arange(4 * WORDS)) % WORDS
    stands_for = (torch.arange(4 * WORDS) < WORDS).float().expand_as(columns)
    chosen = torch.stack([one.gather(1, columns) for one in opinions(right, generator)], dim=1)
    fit_naming(vocabulary, Shortlists(chosen, columns, stands_for), torch.ones(len(right)), True)
    return vocabulary.naming


@pytest.mark.parametrize(("words", "least"), [(range(WORDS - UNMET), 0.9), (range(WORDS - UNMET, WORDS), 0.4)])
def test_words_are_named_though_no_case_had_an_unmet_one(fitted, words, least):
    right = torch.tensor(words).repeat(10)
    logits = fitted(opinions(right, torch.Generator().manual_seed(1)), True)
    assert (logits.argmax(dim=1) == right).float().mean() > least


def test_the_second_expert_never_reads_the_head_and_neither_reads_the_bias_alone(fitted):
    coefficients, names = fitted.coefficients[1], INPUTS + TRAITS
    assert coefficients[:, 0, names.index("familiar")].all()
    assert not coefficients[:, 1, names.index("familiar")].any() and not coefficients[..., names.index("bias")].any()


def test_a_hidden_word_has_the_traits_of_one_never_met():
    naming, before = world().naming, opinions(torch.tensor([0]), torch.Generator().manual_seed(0))
    naming.trait("bias")[0] = math.log(49.5 / 20.5)  # met 49 times, where RoBERTa expected 20
    traits = naming.traits[None].clone()
    after = hide(before, traits, torch.arange(WORDS)[None] == 0)
    naming.trait("bias")[-1] = math.log(0.5 / 20.5) - 2
    torch.testing.assert_close(traits[0, :, 0], naming.traits[:, -1])
    assert torch.equal(traits[0, :, 1], naming.traits[:, 1])
    assert after.head[0].tolist() == [before.roberta[0, 0], *before.head[0, 1:]]
