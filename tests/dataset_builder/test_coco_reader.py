import json

import pytest
from PIL import Image

from dataset_builder.coco import ClassNames, Instance, coco_splits, is_coco, read_coco
from dataset_builder.faults import Faults

CLASSES = ["dog", "hot dog", "teddy_bear", "bear", "person", "knife", "skis", "bus"]


def write_coco(folder, change=lambda instances, captions: None):
    (folder / "val").mkdir()
    (folder / "annotations").mkdir()
    Image.new("RGB", (100, 50)).save(folder / "val" / "a.jpg")
    instances = {
        "images": [{"id": n, "file_name": f"{name}.jpg", "width": 200, "height": 100} for n, name in enumerate("ab")],
        "categories": [{"id": n, "name": name} for n, name in enumerate(CLASSES)],
        "annotations": [
            {"image_id": 0, "category_id": 0, "bbox": [20, 10, 40, 30], "iscrowd": 0},
            {"image_id": 0.0, "category_id": 4.0, "bbox": [0, 0, 200, 100], "iscrowd": 1},
            {"image_id": 0, "category_id": 5, "bbox": [5, 5, 10, 0]},
        ],
    }
    captions = {"annotations": [{"image_id": 0, "caption": " People feed a hot dog and a knife to Dogs.\n"}]}
    change(instances, captions)
    for name, content in {"instances": instances, "captions": captions}.items():
        (folder / "annotations" / f"{name}_val.json").write_text(json.dumps(content), encoding="utf-8-sig")
    return folder


def test_a_folder_is_read_as_it_lies(tmp_path, caplog):
    assert not is_coco(tmp_path) and is_coco(write_coco(tmp_path)) and coco_splits(tmp_path) == ["val"]
    split = read_coco(tmp_path, "val")
    [photo] = split.photos
    assert split.classes[2] == "teddy bear" and "Left out 1 photos" in caplog.text
    assert photo.instances == {"dog": [Instance([10, 5, 30, 20], False)], "person": [Instance([0, 0, 100, 50], True)]}
    [(text, mentions)] = photo.captions
    assert [(text[start:end], name) for start, end, name in mentions] == [("People", "person"), ("Dogs", "dog")]


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Teddy  bears, a bear and hot-dogs", ["teddy bear", "bear", "hot dog"]),
        ("a dog's knives on two buses", ["dog", "knife", "bus"]),
        ("a bearded, dogged hotdog seller in a dog-sled", []),
        ("Straße İ: one ski", ["skis"]),
    ],
)
def test_names_are_whole_words_in_either_number(text, names):
    assert [mention.name for mention in ClassNames(n.replace("_", " ") for n in CLASSES).find(text)] == names


def test_faults_are_named_together_or_skipped(tmp_path):
    def spoil(instances, captions):
        instances["annotations"][0]["bbox"] = [20, 10, 400, 30]
        instances["annotations"][2]["category_id"] = 99
        captions["annotations"].append({"image_id": 7, "caption": "A dog."})

    with pytest.raises(ValueError, match=r"(?s)captions_val.json, annotations\[1\].*reaches outside.*category_id, 99"):
        read_coco(write_coco(tmp_path, spoil), "val")
    assert list(read_coco(tmp_path, "val", faults := Faults()).photos[0].instances) == ["person"] and len(faults) == 3
    with pytest.raises(FileNotFoundError, match=r"no COCO split 'test'.*it has val"):
        read_coco(tmp_path, "test")
