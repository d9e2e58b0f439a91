"""The contrastive and the generative system, against plain calls of tiny random networks."""

import pytest
import torch
from transformers import (
    AutoTokenizer,
    Idefics3Config,
    Idefics3ForConditionalGeneration,
    Idefics3ImageProcessorPil,
    Idefics3Processor,
    SiglipConfig,
    SiglipImageProcessorPil,
    SiglipModel,
)

from modeling_octobert.evaluation import Cloze, Photo, Phrase
from modeling_octobert.evaluation.systems.sources import load_model

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
VISION = SMALL | {"image_size": 32, "patch_size": 8}


@pytest.fixture
def shown(flickr):
    torch.manual_seed(0)
    return Photo((flickr / "images/100.jpg").read_bytes())


@pytest.fixture
def tokenizer(towers):
    return AutoTokenizer.from_pretrained(towers / "roberta")


def test_siglip_chooses_among_the_tested_words_and_says_what_is_present(tokenizer, shown, tmp_path):
    model = SiglipModel(SiglipConfig(text_config=SMALL | {"vocab_size": len(tokenizer)}, vision_config=VISION)).eval()
    model.logit_scale.data.fill_(2.0)
    model.logit_bias.data.fill_(-1.0)
    images = SiglipImageProcessorPil(size={"height": 32, "width": 32})
    for part in (model, tokenizer, images):
        part.save_pretrained(tmp_path)
    words = ["ball", "dog", "red sofa"]
    ids = tokenizer([f"a photo of {word}" for word in words], padding="max_length", max_length=64, return_tensors="pt")
    logits = model(ids.input_ids, **images(shown.image, return_tensors="pt")).logits_per_image[0]

    system = load_model(str(tmp_path))
    system.expect(words)
    answers = system.answer(shown, [Cloze("A <mask>.", word.title(), (0, 8)) for word in words])
    assert [-answer["log_ppl"] for answer in answers] == pytest.approx(logits.log_softmax(0).tolist(), abs=1e-4)
    assert answers[logits.argmax()]["rank"] == 1 and answers[0]["words"][0]["word"] == words[logits.argmax()]
    assert system.locate(shown, [Phrase("A DOG", 2, 5)]) == [
        {"present": pytest.approx(logits[1].sigmoid().item(), abs=1e-4)}
    ]
    assert system.name.endswith("(closed choice)")


def test_a_generative_model_is_scored_as_in_one_whole_pass(tokenizer, shown, tmp_path):
    images = Idefics3ImageProcessorPil(size={"longest_edge": 32}, max_image_size={"longest_edge": 32})
    processor = Idefics3Processor(images, tokenizer, 4, "<image>{{ messages[0].content[1].text }} Reply:")
    text = SMALL | {"vocab_size": len(tokenizer), "num_key_value_heads": 2, "initializer_range": 0.2}
    config = Idefics3Config(
        text_config=text, vision_config=VISION, image_token_id=processor.image_token_id, pad_token_id=1
    )
    model = Idefics3ForConditionalGeneration(config).eval()
    for part in (model, processor):
        part.save_pretrained(tmp_path)
    whole = "<image>Fill in the blank in this caption of the photo: A ___ is near. Reply: A red sofa"
    inputs = processor(
        text=whole, images=[shown.image], do_image_splitting=False, add_special_tokens=False, return_tensors="pt"
    )
    ids = tokenizer(" red sofa", add_special_tokens=False).input_ids
    expected = -model(**inputs).logits[0, -1 - len(ids) : -1].log_softmax(-1)[range(len(ids)), ids].mean().item()

    system = load_model(str(tmp_path))
    other, answer = system.answer(shown, [Cloze("A <mask> is near.", word, (0, 8)) for word in ("dog", "red sofa")])
    assert answer["log_ppl"] == pytest.approx(expected, abs=1e-4)
    assert answer["words"] == [{**other["words"][0], "score": pytest.approx(other["words"][0]["score"], rel=1e-3)}]

    for written, word in {" red sofa is near": "red sofa", " dog.": "dog", " red ball and the dog here": "red"}.items():
        steps = iter(torch.eye(len(tokenizer))[tokenizer(written, add_special_tokens=False).input_ids].log()[:, None])
        system._read = lambda *_, steps=steps: next(steps)
        assert system._suggest(None, next(steps)[0], " is near.") == [{"word": word, "score": 1}]
    log_probs = torch.zeros(len(tokenizer))
    log_probs[tokenizer("_ dog", add_special_tokens=False).input_ids] = torch.tensor([2.0, 1.0])
    assert tokenizer.decode([system._best_start(log_probs)]) == " dog"
