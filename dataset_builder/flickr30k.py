"""Reads Flickr30K Entities (Plummer et al., 2017) into our records."""

import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from PIL import ExifTags, Image

from .records import Box, Caption, Photo, Phrase

SPLIT_LISTS = {"train": "train.txt", "validation": "val.txt", "test": "test.txt"}
PHOTO_SUFFIXES = {".jpg", ".jpeg", ".png"}

_PHRASE = re.compile(r"\[/EN#(\d+)((?:/[^\s/\[\]]+)+) +([^\s\[\]](?:[^\[\]]*[^\s\[\]])?) *\]")

Folder = Path | zipfile.Path


def read_splits(source: Path, images: Path | None = None) -> dict[str, list[Photo]]:
    """The official splits, cut down to the photos at hand, with boxes in those photos' pixels.

    `source` is annotations.zip or the folder that holds it (or its unpacked folders) and the split lists.
    Photos may lie anywhere below `images`, which defaults to that folder.
    """
    if not source.exists():
        raise FileNotFoundError(f"{source}: no such file or folder")
    folder = source if source.is_dir() else source.parent
    images = images or folder
    listed = _read_split_lists(folder)
    files = _find_photos(images)
    if not any(photo_id in files for ids in listed.values() for photo_id in ids):
        raise FileNotFoundError(f"{images}: holds none of the photos in the split lists (files named <id>.jpg)")
    unrelated = _read_unrelated(folder / "UNRELATED_CAPTIONS")
    with open_annotations(source) as annotations:
        return {
            split: [
                _fit_to_file(read_photo(annotations, photo_id), files[photo_id], unrelated[photo_id])
                for photo_id in ids
                if photo_id in files
            ]
            for split, ids in listed.items()
        }


@contextmanager
def open_annotations(source: Path) -> Iterator[Folder]:
    """The folder, on disk or in the archive, that holds Sentences/ and Annotations/."""
    archive = source / "annotations.zip" if source.is_dir() else source
    with ExitStack() as stack:
        places: list[Folder] = [source, source / "annotations"]
        if not any((place / "Sentences").is_dir() for place in places) and archive.is_file():
            try:
                root = zipfile.Path(stack.enter_context(zipfile.ZipFile(archive)))
            except zipfile.BadZipFile as error:
                raise ValueError(f"{archive}: not a whole zip archive; download it again") from error
            places = [root, root / "annotations/"]
        for place in places:
            if (place / "Sentences").exists():
                yield place
                return
    raise FileNotFoundError(f"{source}: expected annotations.zip, or the folders Sentences and Annotations")


def read_photo(annotations: Folder, photo_id: str) -> Photo:
    """One photo's captions, with boxes in the pixels of the size that its XML states."""
    xml_file = annotations / "Annotations" / f"{photo_id}.xml"
    with _naming(xml_file):
        width, height, chains = _parse_objects(xml_file.read_bytes())
    text_file = annotations / "Sentences" / f"{photo_id}.txt"
    with _naming(text_file):
        lines = [line.strip() for line in text_file.read_text(encoding="utf-8-sig").splitlines() if line.strip()]
        if not lines:
            raise ValueError("it holds no caption")
        captions = [_parse_caption(number, line, chains) for number, line in enumerate(lines, 1)]
    return Photo(photo_id, width, height, captions)


@contextmanager
def _naming(file: Folder) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{file}: no such file") from error
    except UnicodeDecodeError as error:
        raise ValueError(f"{file}: not UTF-8 text; save it as UTF-8") from error
    except (ValueError, ElementTree.ParseError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{file}: {error}") from error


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
            if box not in (boxes := chains[int(name.text or "")]):
                boxes.append(box)
    return width, height, chains


def _number(element: ElementTree.Element, path: str) -> float:
    text = element.findtext(path, "").strip()
    if not re.fullmatch(r"-?\d+(\.\d*)?", text):
        raise ValueError(f"<{path}> should be a number, got {text!r}")
    return float(text)


def _parse_caption(number: int, line: str, chains: dict[int, list[Box]]) -> Caption:
    text, phrases, cursor = "", [], 0
    for match in _PHRASE.finditer(line):
        chain, types, words = match.groups()
        text += line[cursor : match.start()]
        phrases.append(Phrase(len(text), len(text) + len(words), types[1:].split("/"), chains.get(int(chain), [])))
        text += words
        cursor = match.end()
    text += line[cursor:]
    if re.search(r"[\[\]]|/EN#", text):
        raise ValueError(f"caption {number} has a phrase that is not marked as [/EN#chain/type words]")
    return Caption(number, text, phrases)


def _fit_to_file(photo: Photo, file: Path, unrelated: set[int]) -> Photo:
    try:
        with Image.open(file) as image:  # decoded in full, so that a cut file is found now and not in training
            image.load()
            on_its_side = image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
            width, height = reversed(image.size) if on_its_side else image.size
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{file}: not a readable photo ({error})") from error

    def scale(box: Box) -> Box:
        x0, y0, x1, y1 = box
        return [
            x0 * width / photo.width,
            y0 * height / photo.height,
            x1 * width / photo.width,
            y1 * height / photo.height,
        ]

    captions = [
        replace(caption, phrases=[replace(p, boxes=[scale(box) for box in p.boxes]) for p in caption.phrases])
        for caption in photo.captions
        if caption.number not in unrelated
    ]
    return Photo(photo.photo_id, width, height, captions, str(file.absolute()))


def _find_photos(folder: Path) -> dict[str, Path]:
    # glob() does not enter linked folders by itself, and users often link their photos in.
    places = [folder, *(child for child in folder.glob("*") if child.is_symlink())]
    files = sorted(file for place in places for file in place.rglob("*") if file.suffix.lower() in PHOTO_SUFFIXES)
    return {file.stem: file for file in files}


def _rows(file: Path, pattern: str, expected: str) -> Iterator[re.Match[str]]:
    with _naming(file):
        for number, line in enumerate(file.read_text(encoding="utf-8-sig").splitlines(), 1):
            if row := line.partition("#")[0].strip():
                if not (match := re.fullmatch(pattern, row, re.IGNORECASE)):
                    raise ValueError(f"line {number} should be {expected}, got {row!r}")
                yield match


def _read_split_lists(folder: Path) -> dict[str, list[str]]:
    listed: dict[str, list[str]] = {}
    for split, name in SPLIT_LISTS.items():
        ids = {row[1] for row in _rows(folder / name, r'"?(\d+)(?:\.jpe?g|\.png)?"?[,;]*', "a photo's number")}
        for other, other_ids in listed.items():
            if twice := ids.intersection(other_ids):
                raise ValueError(f"{folder / name}: photo {min(twice)} is also in {SPLIT_LISTS[other]}")
        listed[split] = sorted(ids)
    return listed


def _read_unrelated(file: Path) -> dict[str, set[int]]:
    unrelated = defaultdict(set)
    if file.exists():
        for row in _rows(file, r"(\d+)[\s,;]+(\d+)", "a photo's number and a caption's"):
            unrelated[row[1]].add(int(row[2]))
    return unrelated
