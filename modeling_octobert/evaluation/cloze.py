"""Asks a system the cloze cases of a photo, and scores each answer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from grounded_perplexity.scores import as_boxes, score_boxes, score_naming

from .interface import MASK, Cloze, Photo, Record, System


def as_cloze(caption: Mapping[str, Any], case: Mapping[str, Any]) -> Cloze:
    text, start, end = caption["text"], case["start"], case["end"]
    around = (phrase for phrase in caption["phrases"] if phrase["start"] <= start and end <= phrase["end"])
    phrase = next(around, case)
    span = phrase["start"], phrase["end"] + len(MASK) - (end - start)
    return Cloze(text[:start] + MASK + text[end:], case["word"], span)


def answers_to(system: System, photo: Photo, clozes: Sequence[Cloze]) -> Sequence[Any]:
    answers = system.answer(photo, clozes)
    if not isinstance(answers, list | tuple) or len(answers) != len(clozes):
        raise ValueError(f"{system.name}: answer() must return a list with one answer for each of {len(clozes)} cases")
    return answers


def ask_clozes(
    system: System, photo: Photo, photo_id: str, clozes: Sequence[Cloze], gold_boxes: Sequence[Any] | None = None
) -> list[Record]:
    """The scored answer to each. Only words count for one with no gold boxes."""
    answers = answers_to(system, photo, clozes)
    scored = []
    for cloze, answer, gold in zip(clozes, answers, gold_boxes or [None] * len(clozes), strict=True):
        try:
            scored.append(_scored(answer, gold))
        except (ValueError, TypeError, KeyError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"{system.name}: its answer to {cloze.text!r} of photo {photo_id}: {cause}") from error
    return scored


def ask_cases(system: System, photo: Photo, row: Mapping[str, Any], boxes: bool = True) -> list[Record]:
    """One record for each case of a row of prepared data. With another photo (not `boxes`), only words count."""
    cases = [(caption, case) for caption in row["captions"] for case in caption["cases"]]
    if not cases:
        return []
    clozes = [as_cloze(caption, case) for caption, case in cases]
    gold_boxes = [case["boxes"] for _, case in cases] if boxes else None
    answers = ask_clozes(system, photo, row["photo_id"], clozes, gold_boxes)
    records = []
    for (caption, case), cloze, answer in zip(cases, clozes, answers, strict=True):
        record = {"photo_id": row["photo_id"], "caption": caption["number"], "text": cloze.text, "word": cloze.word}
        records.append(record | answer | {"gold_boxes": case["boxes"], "width": row["width"], "height": row["height"]})
    return records


def run_cases(system: System, rows: Iterable[Mapping[str, Any]]) -> Iterator[dict[str, Any]]:
    for row in rows:
        yield from ask_cases(system, Photo(row["image"]["bytes"]), row)


def _scored(answer: Any, gold: Any) -> dict[str, Any]:
    if not (isinstance(answer, Mapping) and answer.keys() & {"log_ppl", "rank", "boxes"}):
        raise ValueError(f'expected "log_ppl" and "rank", "boxes", or all three, got {answer!r}')
    record: dict[str, Any] = {}
    if answer.keys() & {"log_ppl", "rank"}:
        record |= score_naming(answer)
        record |= {"authors": answer["authors"]} if "authors" in answer else {}
    if "tokens" in answer:
        record["tokens"] = int(answer["tokens"])
    if "words" in answer:
        record["words"] = [{"word": str(word["word"]), "score": float(word["score"])} for word in answer["words"]]
    if "boxes" in answer and gold:
        record |= score_boxes(answer["boxes"], gold) | {"boxes": as_boxes(answer["boxes"]).tolist()}
        record |= {"box_scores": list(map(float, answer["box_scores"]))} if "box_scores" in answer else {}
    return record
