"""Asks a system the cloze cases of a photo, and scores each answer."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from grounded_perplexity.scores import as_boxes, score_boxes, score_naming

from .interface import Cloze, Photo, System

_MASK = "<mask>"


def as_cloze(caption: Mapping[str, Any], case: Mapping[str, Any]) -> Cloze:
    text, start, end = caption["text"], case["start"], case["end"]
    around = (phrase for phrase in caption["phrases"] if phrase["start"] <= start and end <= phrase["end"])
    phrase = next(around, case)
    span = phrase["start"], phrase["end"] + len(_MASK) - (end - start)
    return Cloze(text[:start] + _MASK + text[end:], case["word"], span)


def ask_cases(system: System, photo: Photo, row: Mapping[str, Any], boxes: bool = True) -> list[dict[str, Any]]:
    """One record for each case. Only words count for one with no gold boxes, or with another photo (not `boxes`)."""
    cases = [(caption, case) for caption in row["captions"] for case in caption["cases"]]
    if not cases:
        return []
    clozes = [as_cloze(*pair) for pair in cases]
    answers = system.answer(photo, clozes)
    if not isinstance(answers, list | tuple) or len(answers) != len(cases):
        raise ValueError(f"{system.name}: answer() must return a list with one answer for each of {len(cases)} cases")
    records = []
    for (caption, case), cloze, answer in zip(cases, clozes, answers, strict=True):
        record = {"photo_id": row["photo_id"], "caption": caption["number"], "text": cloze.text, "word": cloze.word}
        try:
            record |= _scored(answer, case["boxes"] if boxes else None)
        except (ValueError, TypeError, KeyError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(
                f"{system.name}: its answer to {cloze.text!r} of photo {row['photo_id']}: {cause}"
            ) from error
        records.append(record | {"gold_boxes": case["boxes"], "width": row["width"], "height": row["height"]})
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
    if "words" in answer:
        record["words"] = [{"word": str(word["word"]), "score": float(word["score"])} for word in answer["words"]]
    if "boxes" in answer and gold:
        record |= score_boxes(answer["boxes"], gold) | {"boxes": as_boxes(answer["boxes"]).tolist()}
        record |= {"box_scores": list(map(float, answer["box_scores"]))} if "box_scores" in answer else {}
    return record
