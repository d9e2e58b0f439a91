import numpy as np
import pytest

from modeling_octobert.model.answers import Answer, AnswerOptions
from modeling_octobert.model.backend import Reading
from modeling_octobert.model.box_rules import FitRule
from modeling_octobert.model.positions import belonging_in, pick_instance, position_in
from modeling_octobert.model.rows import ask

# Three dogs from left to right, a part of the first, and something else at the far left.
BOXES = np.array(
    [[0.2, 0.3, 0.2, 0.2], [0.5, 0.7, 0.3, 0.5], [0.8, 0.2, 0.1, 0.1], [0.15, 0.3, 0.05, 0.1], [0.02, 0.9, 0.02, 0.02]]
)
LOGITS = np.array([0.0, 1.0, -0.2, -0.1, -2.0])


@pytest.mark.parametrize(
    ("phrase", "meant"),
    [
        ("the dog on the LEFT", 0),
        ("the dog nearest the right edge", 2),
        ("the right-hand dog", 2),
        ("the dog that is further left", 0),
        ("the dog with a bigger ball on the left", 0),
        ("the middle dog", 1),
        ("the largest dog", 1),
        ("the smaller dog", 2),
        ("the dog closest to the camera", 1),
        ("the dog in the background", 2),
        ("the dog at the top", 2),
    ],
)
def test_a_word_of_position_picks_its_instance(phrase, meant):
    assert pick_instance(BOXES, LOGITS, LOGITS, position_in(phrase))[0][0] == meant


@pytest.mark.parametrize(
    "phrase",
    [
        "a large dog",
        "his left hand",
        "a middle-aged man",
        "a dog right next to a car",
        "a dog in front of a car",
        "a tank top",
        "a dog with a bigger ball",
    ],
)
def test_other_uses_of_those_words_pick_nothing(phrase):
    assert position_in(phrase) is None


def test_a_lone_instance_is_the_one_on_either_side():
    alone = np.array([-9.0, 1, -9, -9, -9])
    assert [pick_instance(BOXES, alone, alone, position_in(side))[0].tolist() for side in ("left", "right")] == [
        [1],
        [1],
    ]


@pytest.mark.parametrize(("phrase", "meant"), [("the dog in a hat", 0), ("the dog that isn't wearing a hat", 1)])
def test_a_belonging_picks_its_owner_or_the_other(phrase, meant):
    logits, hat = np.array([0.0, 1, -9, -9, -9]), np.array([-2.0, -2, -2, 3, -5])
    assert pick_instance(BOXES, logits, logits, belonging_in(phrase, BOXES, hat))[0][0] == meant
    assert belonging_in("the dog next to a hat", BOXES, hat) is None


@pytest.mark.parametrize(("text", "count"), [("the dogs", 2), ("the men", 2), ("the dog", 1), ("the bus", 1)])
def test_a_plural_gets_its_less_sure_instances(pipe, text, count):
    question, backend = ask(pipe.processor, text, [text]), pipe.predictor.backend
    answer = Answer(question, backend.vocabulary, FitRule(0.4, 0.8), AnswerOptions())
    length, boxes = len(answer.plain), np.array([[x, 0.5, 0.2, 0.2] for x in (0.2, 0.5, 0.8)])
    scores = np.array([0.8, 0.55, 0.2])[:, None].repeat(length, axis=1)
    reading = Reading(np.empty((0, 0)), boxes, np.log(scores / (1 - scores)), in_phrase=np.ones(length))
    assert len(answer.result({answer.plain: reading}, (100, 100))["phrases"][0]["boxes"]) == count
