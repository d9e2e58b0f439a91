"""Reads Flickr30K Entities (Plummer et al., 2017) into our records."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

from .entries import check_box_count, checked_caption
from .faults import Faults, brief
from .file_errors import reading
from .limits import MAX_ARCHIVE_BYTES, MAX_UNPACKED_BYTES
from .photo_files import check_photo, files_below, note_absent
from .records import AnnotatedCaption, AnnotatedPhoto, AnnotatedPhrase, Box
from .subset import SUBSET, subset_ids
from .text_files import list_rows, read_small, read_text

SPLIT_LISTS = {"train": "train.txt", "validation": "val.txt", "test": "test.txt"}
PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png"}

_PHRASE = re.compile(r"\[/EN#(\d+)((?:/[^\s/\[\]]+)+) +([^\s\[\]](?:[^\[\]]*[^\s\[\]])?) *\]")

Folder = Path | zipfile.Path


def read_splits(
    source: Path, images: Path | None = None, skip_faulty: bool = False, subset: str | None = None
) -> dict[str, list[AnnotatedPhoto]]:
    """The official splits, cut down to the photos at hand, with boxes in those photos' pixels.

    `source` is annotations.zip or the folder that holds it (or its unpacked folders) and the split lists.
    Photos may lie anywhere below `images`, which defaults to that folder. With `subset`, the photos are just those
    of the 8k subset, and all must be there.
    """
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such file or folder")
    folder = source if source.is_dir() else source.parent
    images = images or folder
    listed, unrelated = _read_lists(folder)
    files = {file.stem: file for file in files_below(images) if file.suffix.lower() in PHOTO_SUFFIXES}
    wanted = {photo_id for ids in listed.values() for photo_id in ids}
    if subset:
        if subset != SUBSET:
            raise ValueError(f"there is no subset {brief(subset)}; there is {SUBSET!r}")
        with reading(folder):
            wanted = subset_ids(listed)
        absent = wanted.difference(files)
        if absent:
            raise FileNotFoundError(f"{images}: lacks {len(absent)} photos of the 8k subset, such as {min(absent)}.jpg")
        files, skip_faulty = {name: files[name] for name in wanted}, False
    if wanted.isdisjoint(files):
        example = min(wanted, default="<id>")
        raise FileNotFoundError(f"{images}: holds none of the photos in the split lists, such as {example}.jpg")
    splits: dict[str, list[AnnotatedPhoto]] = {split: [] for split in listed}
    faults = Faults()
    with open_annotations(source) as annotations:
        for split, ids in listed.items():
            for photo_id in filter(files.__contains__, ids):
                with faults.at():
                    photo = read_photo(annotations, photo_id)
                    splits[split].append(_fit_to_file(photo, files[photo_id], unrelated[photo_id]))
    faults.report(skip_faulty and any(splits.values()))
    note_absent([f"{photo_id}.jpg" for photo_id in wanted.difference(files)], images)
    return splits


@contextmanager
def open_annotations(source: Path) -> Iterator[Folder]:
    """The folder, on disk or in the archive, that holds Sentences/ and Annotations/."""
    archive = source / "annotations.zip" if source.is_dir() else source
    with ExitStack() as stack:
        places: list[Folder] = [source, source / "annotations"]
        if not any((place / "Sentences").is_dir() for place in places) and archive.is_file():
            root = zipfile.Path(stack.enter_context(_open_archive(archive)))
            places = [root, root / "annotations/"]
        for place in places:
            if (place / "Sentences").exists():
                yield place
                return
    raise FileNotFoundError(f"{source}: expected annotations.zip, or the folders Sentences and Annotations")


@contextmanager
def _open_archive(file: Path) -> Iterator[zipfile.ZipFile]:
    """Members are read by the names that we expect, and none is ever unpacked to disk."""
    if file.stat().st_size > MAX_ARCHIVE_BYTES:
        raise ValueError(f"{file}: is larger than the limit of {MAX_ARCHIVE_BYTES // 10**6} MB; unpack it yourself")
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError) as error:
        raise ValueError(f"{file}: not a whole zip archive; download it again") from error
    with archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise ValueError(f"{file}: unpacks to more than the limit of {MAX_UNPACKED_BYTES // 10**9} GB")
        bounded = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # zipfile inflates the others past any size asked for
        if any(member.flag_bits & 1 or member.compress_type not in bounded for member in archive.infolist()):
            raise ValueError(f"{file}: is encrypted, or compressed otherwise than by Deflate; unpack it yourself")
        yield archive


def read_photo(annotations: Folder, photo_id: str) -> AnnotatedPhoto:
    """One photo's captions, with boxes in the pixels of the size that its XML states."""
    xml_file = annotations / "Annotations" / f"{photo_id}.xml"
    with _naming(xml_file):
        width, height, chains = _parse_objects(read_small(xml_file))
    text_file = annotations / "Sentences" / f"{photo_id}.txt"
    with _naming(text_file):
        lines = [line.strip() for line in read_text(text_file).splitlines() if line.strip()]
        if not lines:
            raise ValueError("it holds no caption")
        captions = [_parse_caption(number, line, chains) for number, line in enumerate(lines, 1)]
    return AnnotatedPhoto(photo_id, width, height, captions)


@contextmanager
def _naming(file: Folder) -> Iterator[None]:
    with reading(file):
        try:
            yield
        except (ElementTree.ParseError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(error) from error


def _parse_objects(xml: bytes) -> tuple[int, int, dict[int, list[Box]]]:
    root = ElementTree.fromstring(xml)
    width, height = (int(_number(root, f"size/{side}")) for side in ("width", "height"))
    if min(width, height) < 1:
        raise ValueError(f"its size is {width} x {height}")
    chains: dict[int, list[Box]] = defaultdict(list)
    for thing in root.iter("object"):
        if thing.find("bndbox") is None:
            continue
        corners = [_number(thing, f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
        x0, y0, x1, y1 = box = [corners[0] - 1, corners[1] - 1, *corners[2:]]  # VOC counts whole pixels from 1
        if not (0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height):
            raise ValueError(f"the box {corners} is empty or outside the photo of {width} x {height}")
        for name in thing.findall("name"):
            boxes = chains[int(name.text or "")]
            if box not in boxes:
                boxes.append(box)
                check_box_count(len(boxes))
    return width, height, chains


def _number(element: ElementTree.Element, path: str) -> float:
    text = element.findtext(path, "").strip()
    if not re.fullmatch(r"-?\d+(\.\d*)?", text):
        raise ValueError(f"<{path}> should be a number, got {brief(text)}")
    return float(text)


def _parse_caption(number: int, line: str, chains: dict[int, list[Box]]) -> AnnotatedCaption:
    text, phrases, cursor = "", [], 0
    for match in _PHRASE.finditer(line):
        chain, types, words = match.groups()
        text += line[cursor : match.start()]
        phrases.append(AnnotatedPhrase(len(text), len(text) + len(words), _types(types), chains.get(int(chain), [])))
        text += words
        cursor = match.end()
    text += line[cursor:]
    if re.search(r"[\[\]]|/EN#", text):
        raise ValueError(f"caption {number} has a phrase that is not marked as [/EN#chain/type words]")
    check_box_count(sum(len(phrase.boxes) for phrase in phrases))
    return AnnotatedCaption(number, checked_caption(text), phrases)


@lru_cache
def _types(markup: str) -> list[str]:
    """Shared, like an entity's boxes, since half a million phrases are held at once."""
    return markup[1:].split("/")


def _fit_to_file(photo: AnnotatedPhoto, file: Path, unrelated: set[int]) -> AnnotatedPhoto:
    width, height = check_photo(file).size

    def scale(box: Box) -> Box:
        x0, y0, x1, y1 = box
        return [
            x0 * width / photo.width,
            y0 * height / photo.height,
            x1 * width / photo.width,
            y1 * height / photo.height,
        ]

    entities = {id(p.boxes): p.boxes for caption in photo.captions for p in caption.phrases}
    scaled = {key: [scale(box) for box in boxes] for key, boxes in entities.items()}
    captions = [
        replace(caption, phrases=[replace(p, boxes=scaled[id(p.boxes)]) for p in caption.phrases])
        for caption in photo.captions
        if caption.number not in unrelated
    ]
    return AnnotatedPhoto(photo.photo_id, width, height, captions, str(file.absolute()))


def _read_lists(folder: Path) -> tuple[dict[str, list[str]], dict[str, set[int]]]:
    """The photos of each split, and the captions that do not describe their photo."""
    if not any((folder / name).exists() for name in SPLIT_LISTS.values()):
        raise FileNotFoundError(
            f"{folder}: has no train.txt, as Flickr30K Entities does; for your own data, give its .csv or .jsonl file"
        )
    faults, list_of, unrelated = Faults(), dict[str, str](), defaultdict(set)
    for name in SPLIT_LISTS.values():
        for row in _rows(folder / name, r"(\d+)(?:\.jpe?g|\.png|\.0+)?", "a photo's number", faults):
            if list_of.setdefault(row[1], name) != name:
                faults.append(f"{folder / name}: photo {row[1]} is also in {list_of[row[1]]}")
    file = folder / "UNRELATED_CAPTIONS"
    if file.exists():
        for row in _rows(file, r'(\d+)[\s,;"]+(\d+)', "a photo's number and a caption's", faults):
            unrelated[row[1]].add(int(row[2]))
    faults.report()
    return {split: sorted(i for i in list_of if list_of[i] == name) for split, name in SPLIT_LISTS.items()}, unrelated


def _rows(file: Path, pattern: str, expected: str, faults: Faults) -> list[re.Match[str]]:
    matches: list[re.Match[str]] = []
    with faults.at():
        rows = list_rows(file)
        first = next((number for number, row in rows if re.search(r"\d", row)), 0)  # above it, a title or a header
        for number, row in rows:
            match = re.fullmatch(pattern, row, re.IGNORECASE)
            if match:
                matches.append(match)
            elif number >= first:
                faults.append(f"{file}: line {number} should be {expected}, got {brief(row)}")
    return matches
