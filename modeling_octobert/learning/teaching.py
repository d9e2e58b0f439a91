"""`learn_word` and `learn_words`."""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ..model.box_rules import box_pixels
from ..model.lexicon import Cases, Entry, own_tokens
from ..model.looks import KINDS
from ..model.photos import photo_key
from ..model.plurals import plural
from ..model.predictor import Predictor
from ..model.processing import OctoBertProcessor
from ..model.rows import ask
from ..model.torch_backend import TorchBackend
from ..model.vocabulary import find_word
from .background import as_cases, joined
from .fine_tuning import STEPS_PER_WORD, RawPair, fine_tune
from .fitting import Contrast, as_shots, fit_word
from .referents import expected_looks, floor, mistaken_referent, shared_referent
from .sightings import FRAMES, Sighting, masked, pack, sight, unpack
from .stand_ins import guess_stand_ins
from .word_examples import WordExample, check_count, clean_word, read_example, row_word, warn_of_keys

logger = logging.getLogger(__name__)

METHODS = ("binding", "paper")

Referent = dict[str, Any]
Lessons = Mapping[str, Sequence[WordExample]]  # by word


def learn_word(
    model: Any, processor: OctoBertProcessor, word: str, examples: Iterable[Any], **options: Any
) -> list[Referent]:
    """Teach the model one word, in place. It is `learn_words` for rows that need not name their word."""
    return _learn(model, processor, clean_word(word), examples, **options)


def learn_words(model: Any, processor: OctoBertProcessor, examples: Iterable[Any], **options: Any) -> list[Referent]:
    """Teach the model words, in place. Bad input leaves it as it was.

    Args:
        examples: rows of {"word", "image"}. A "text" is a caption that holds the word. "counter": True shows what the
            word does not name. A "box" (xmin, ymin, xmax, ymax) or a "point" (x, y), in pixels, says what is meant.
        options:
            add: True adds the examples to those of a known word, which is otherwise replaced.
            kind: "noun", "name" or "adjective". By default the captions tell.
            method: "binding" adds the words and changes nothing else. "paper" fine-tunes the model.
            precision: of the towers, as for the pipeline.

    Returns:
        For each example its "word", "text" and "counter"; the "box" taken as the referent, and as its "score" the
        probability that it is; and all "candidates" for the referent, each with a "box" and "score", best first.
    """
    return _learn(model, processor, None, examples, **options)


def _learn(
    model: Any,
    processor: OctoBertProcessor,
    word: str | None,
    examples: Iterable[Any],
    *,
    add: bool = False,
    kind: str | None = None,
    method: str = "binding",
    precision: str = "auto",
) -> list[Referent]:
    rows, read = list(examples), []
    check_count(len(rows) if word else min(1, len(rows)))
    for index, row in enumerate(rows):
        try:
            read.append((own := row_word(row, word), read_example(processor, own, row)))
        except (ValueError, FileNotFoundError) as error:
            raise type(error)(f"example {index}: {error}") from error
    warn_of_keys({key for row in rows for key in row})
    return teach(Predictor(TorchBackend(model, processor, precision)), read, method, add, kind)


def teach(
    predictor: Predictor,
    examples: Sequence[tuple[str, WordExample]],
    method: str = "binding",
    add: bool = False,
    kind: str | None = None,
) -> list[Referent]:
    """From pairs of a word and an example."""
    spelled: dict[str, str] = {}
    words, lessons = [spelled.setdefault(word.casefold(), word) for word, _ in examples], defaultdict(list)
    for word, (_, example) in zip(words, examples, strict=True):
        lessons[word].append(example)
    model = predictor.backend.model
    _check(model, lessons, method, add, kind)
    training = model.training
    try:
        model.eval()
        with torch.inference_mode(False):
            if method == "paper":
                found = _fine_tune(predictor, lessons)
            else:
                contrast = background_contrast(model) if model.lexicon.background else None
                seen: dict[Any, Sighting] = {}
                made = {word: _entry(predictor, word, lessons[word], contrast, seen, add, kind) for word in lessons}
                for entry, _ in made.values():
                    if not add and find_word(model.config.learned_words, entry.word) is not None:
                        logger.warning("%r is replaced. To keep its earlier examples, ask to add these", entry.word)
                    model.lexicon.add(entry, predictor.processor.tokenizer)
                found = {word: referents for word, (_, referents) in made.items()}
    finally:
        model.train(training)
    return [found[word].pop(0) for word in words]


def _check(model: Any, lessons: Lessons, method: str, add: bool, kind: str | None) -> None:
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(METHODS)}, got {method!r}")
    if kind not in (None, *KINDS):
        raise ValueError(f"kind must be one of {', '.join(KINDS)}, got {kind!r}")
    for examples in lessons.values():
        check_count(len(examples))
        if method == "paper" and (add or kind or any(e.counter or e.box or e.point for e in examples)):
            raise ValueError("the paper's method takes photos and captions alone: no counter, box, point, kind or add")


def background_contrast(model: Any) -> Contrast:
    layer = model.get_submodule(model.heads.vocabulary_layer)
    return Contrast(
        model.lexicon.background.cases(), layer, model.open_vocabulary and model.open_vocabulary.token_bias()
    )


def bind(
    predictor: Predictor, word: str, examples: Sequence[WordExample], contrast: Contrast | None = None
) -> list[Referent]:
    """One word, with no checks. `contrast` may be kept from word to word."""
    model = predictor.backend.model
    entry, referents = _entry(predictor, word, examples, contrast or background_contrast(model), {})
    model.lexicon.add(entry, predictor.processor.tokenizer)
    return referents


@torch.no_grad()
def _entry(
    predictor: Predictor,
    word: str,
    examples: Sequence[WordExample],
    contrast: Contrast | None,
    seen: dict[Any, Sighting],
    add: bool = False,
    kind: str | None = None,
) -> tuple[Entry, list[Referent]]:
    """It depends on the set of the word's examples, and on no other word. `seen` spares a photo that words share."""
    model, earlier = predictor.backend.model, []
    if add and find_word(model.config.learned_words, word) is not None:
        known = model.lexicon.entry(word)
        if not (earlier := unpack(known.record)):
            raise ValueError(f"{word!r} was taught by an earlier release, which kept no examples; teach it anew")
        word, kind = known.word, kind or (known.kind if known.record["kind_given"] else None)
    new = []
    for example in examples:
        key = photo_key(example.photo), example.text and word, example.text, *example.spans, *example[4:], kind
        if key not in seen:
            seen[key] = sight(predictor, word, example, kind)
        new.append(seen[key])
    earlier = [old for old in earlier if not any(map(_corrects, new, examples, [old] * len(new)))]
    check_count(len(earlier) + len(new))
    if all(one.counter for one in earlier + new):
        raise ValueError(f"{word!r} has only counter-examples; give an example of it too, or add these to a known word")
    if contrast is None:
        layer = model.get_submodule(model.heads.vocabulary_layer)
        contrast = Contrast(_other_words(predictor, examples), layer)
    entry, beliefs = _fitted(predictor.processor, word, sorted(earlier + new, key=Sighting.digest), contrast, kind)
    return entry, [
        _referent(word, example, _ranked(one, beliefs[id(one)], example.size))
        for example, one in zip(examples, new, strict=True)
    ]


def _corrects(new: Sighting, example: WordExample, old: Sighting) -> bool:
    """A photo that is shown again replaces itself, unless it has both an example and a counter-example in it."""
    return torch.equal(new.photo, old.photo) and (
        bool(new.counter == old.counter) or not (example.box or example.point)
    )


def _fitted(
    processor: OctoBertProcessor, word: str, sightings: Sequence[Sighting], contrast: Contrast, kind: str | None
) -> tuple[Entry, dict[int, Tensor]]:
    """With the beliefs about the referents, by the `id` of each sighting."""
    shown, denied = ([one for one in sightings if bool(one.counter) == wanted] for wanted in (False, True))
    referents = expected_looks(shown, beliefs := shared_referent(shown))
    counters = expected_looks(denied, mistakes := [mistaken_referent(one, referents) for one in denied])

    record = {"referents": referents.half(), "counters": counters.half(), "kind_given": torch.tensor(bool(kind))}
    name, adjective, many = (usage := torch.stack([one.usage for one in shown]).nanmean(dim=0)).tolist()
    if kind is None and not usage.isnan().any():
        kind = "name" if name > 0.5 else "adjective" if adjective > 0.5 else "noun"
    pointed_out = kind == "name" or all(one.pointed_out for one in shown)
    record["floor"] = torch.tensor([-1.0 if kind == "adjective" else floor(referents, counters, pointed_out)]).float()
    several = None if kind in ("name", "adjective") or many > 0.5 else plural(word)

    spellings = [ids for form in filter(None, [word, several]) for ids in _spellings(processor, form)]
    in_vocabulary = any(len(processor.tokenizer.tokenize(f" {form}")) == 1 for form in (word, word.lower()))
    shots = list(map(as_shots, shown, beliefs, range(len(shown))))
    # No old word is like the name of one dog.
    guesses = guess_stand_ins(shown, contrast.cases.tokens) if record["floor"] == -1 and kind != "name" else None
    row, stand_ins = fit_word(shots, contrast, own_tokens(spellings) if in_vocabulary else [], guesses)
    by_sighting = dict(zip(map(id, shown + denied), beliefs + mistakes, strict=True))
    return Entry(word, spellings, row, record | pack(sightings), kind, several, stand_ins), by_sighting


def _ranked(sighting: Sighting, belief: Tensor, size: tuple[int, int]) -> list[dict[str, Any]]:
    return [
        {"box": box_pixels(sighting.boxes[place].numpy(), size), "score": min(1.0, float(belief[place]))}
        for place in belief.argsort(descending=True, stable=True)
    ]


def _referent(word: str, example: WordExample, candidates: list[dict[str, Any]]) -> Referent:
    return {"word": word, "text": example.text, "counter": example.counter, **candidates[0], "candidates": candidates}


def _spellings(processor: OctoBertProcessor, word: str) -> list[list[int]]:
    """Its tokens in the usual letter cases, with and without a space before it."""
    cases = word, word.lower(), word[:1].upper() + word[1:], word.title(), word.upper()
    forms = [space + case.replace("\u2019", mark) for space in (" ", "") for case in cases for mark in "'\u2019"]
    spelled = processor.tokenizer(forms, add_special_tokens=False, split_special_tokens=True).input_ids
    return [list(ids) for ids in dict.fromkeys(map(tuple, spelled))]


def _other_words(predictor: Predictor, examples: Sequence[WordExample]) -> Cases:
    """For a checkpoint with no background: each other token of the examples, masked in its turn."""
    logger.warning("The model has no background of old words, so it will say the new one too often; see the docs")
    generator, mask = torch.Generator().manual_seed(0), predictor.processor.tokenizer.mask_token_id

    def cases() -> Iterator[Cases]:
        for index, example in enumerate(examples):
            photo = predictor.encode_photo(example.photo, example.size)
            text = masked(example.text, example.spans) if example.text and example.spans else _frame(index)
            ids = predictor.processor.encode(text).input_ids
            turns = [place for place in range(1, len(ids) - 1) if ids[place] != mask]
            readings = predictor.read([(photo, (*ids[:place], mask, *ids[place + 1 :])) for place in turns], True)
            for place, reading in zip(turns, readings, strict=True):
                found = as_cases(reading.evidence, reading.evidence.log_norms.long().fill_(ids[place]), generator)
                yield Cases(*(part[ids[:place].count(mask), None] for part in found))

    return joined(cases())


def _frame(index: int) -> str:
    return FRAMES["noun"][index % (len(FRAMES["noun"]) - 1)]  # the last calls for a plural


def _fine_tune(predictor: Predictor, lessons: Lessons) -> dict[str, list[Referent]]:
    words, examples = zip(*((word, example) for word in lessons for example in lessons[word]), strict=True)
    questions = [
        ask(predictor.processor, e.text or _frame(index).replace("<mask>", word), e.spans or [word])
        for index, (word, e) in enumerate(zip(words, examples, strict=True))
    ]
    photos = [predictor.encode_photo(example.photo, example.size) for example in examples]
    pairs = [
        RawPair(photo, q.caption, [{"start": s, "end": end, "boxes": True} for s, end in q.phrases], q.phrases[0])
        for photo, q in zip(photos, questions, strict=True)
    ]
    fine_tune(predictor.backend, pairs, STEPS_PER_WORD * len(lessons))
    found = (result["phrases"][0]["boxes"] for result in predictor.answer(questions, photos, ranked=True))
    return {word: [_referent(word, example, next(found)) for example in lessons[word]] for word in lessons}
