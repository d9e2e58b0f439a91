"""What a user would chain today: two of transformers' pipelines, at their defaults. As a script: PHOTO TEXT."""

import sys
from typing import Any

from transformers import pipeline


class Peer:
    def __init__(self) -> None:
        self.name = pipeline("fill-mask", "FacebookAI/roberta-base")
        self.locate = pipeline("zero-shot-object-detection", "google/owlvit-base-patch32")

    def __call__(self, row: dict[str, Any]) -> Any:
        word = self.name(row["text"])[0]["token_str"].strip()
        return word, self.locate(row["image"], candidate_labels=[word])


if __name__ == "__main__":
    print(Peer()({"image": sys.argv[1], "text": sys.argv[2]}))
