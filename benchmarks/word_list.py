"""Makes the general word list from SCOWL and WordNet (Debian: scowl, wordnet-base), ranked by distilgpt2."""

import argparse
import csv
import re
from collections import defaultdict
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import inflect
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

FILE = Path(__file__).parents[1] / "modeling_octobert/training/words.tsv"
PROMPT = "A photo of the"
COMPOUNDS = 3000
# WordNet's files of animals, artifacts, body parts, food, natural objects, people, plants and substances.
THINGS = {5, 6, 8, 13, 17, 18, 20, 27}
# SCOWL's sizes: the smaller, the commoner.
ONE_TOKEN_SIZE, THING_SIZE, PART_SIZE, ANY_SIZE = 50, 50, 55, 10


def scowl_sizes(folder: Path) -> dict[str, int]:
    files = [file for kind in ("words", "upper", "abbreviations") for file in folder.glob(f"*-{kind}.*")]
    wanted = [file for file in files if file.name.startswith(("english-", "american-", "british-"))]
    sizes: dict[str, int] = {}
    for file in sorted(wanted, key=lambda file: int(file.suffix[1:])):
        for word in re.findall(r"^[A-Za-z][a-z]*$|^[A-Z]{2,4}$", file.read_text("latin-1"), re.MULTILINE):
            if word.isupper() or "abbreviations" not in file.name:
                sizes.setdefault(word, int(file.suffix[1:]))
    return {
        word: size
        for word, size in sizes.items()
        if len(word) > 2 or word.isupper() or (size <= 20 and len(word) > 1) or word in "aI"
    }


def wordnet_nouns(folder: Path) -> dict[str, bool]:
    """Whether a noun's commonest sense is a thing, or its second if it is no adjective."""
    adjectives = {line.split()[0] for line in (folder / "index.adj").read_text().splitlines()}
    kinds = {line[:8]: int(line[9:11]) for line in (folder / "data.noun").read_text().splitlines() if line[0] != " "}
    rows = (line.split() for line in (folder / "index.noun").read_text().splitlines() if line[0] != " ")
    senses = {row[0]: row[-int(row[2]) :][: 1 if row[0] in adjectives else 2] for row in rows if len(row[0]) > 2}
    return {noun.replace("_", " "): any(kinds[sense] in THINGS for sense in senses[noun]) for noun in senses}


@torch.no_grad()
def log_probabilities(model: Any, tokenizer: Any, words: list[str]) -> dict[str, float]:
    """Of each word after the prompt. Words that begin alike share their passes."""
    prompt, spelled = tokenizer(PROMPT).input_ids, tokenizer([f" {word}" for word in words]).input_ids
    wanted = defaultdict(set)
    for ids in spelled:
        for place, token in enumerate(ids):
            wanted[tuple(ids[:place])].add(token)
    found: dict[tuple[int, ...], float] = {}
    for _, group in groupby(sorted(wanted, key=len), key=len):
        while batch := list(islice(group, 256)):
            logits = model(torch.tensor([[*prompt, *start] for start in batch]), logits_to_keep=1).logits[:, 0]
            for start, row in zip(batch, logits.log_softmax(dim=1), strict=True):
                found |= {(*start, token): float(row[token]) for token in wanted[start]}
    return {w: sum(found[tuple(ids[: n + 1])] for n in range(len(ids))) for w, ids in zip(words, spelled, strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scowl", type=Path, default=Path("/usr/share/dict/scowl"))
    parser.add_argument("--wordnet", type=Path, default=Path("/usr/share/wordnet"))
    options = parser.parse_args()
    sizes, nouns, english = scowl_sizes(options.scowl), wordnet_nouns(options.wordnet), inflect.engine()
    tokenizer = AutoTokenizer.from_pretrained("distilbert/distilgpt2")  # it splits words as RoBERTa's does
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")

    def limit(word: str) -> int:
        return (
            ONE_TOKEN_SIZE if len(tokenizer.tokenize(f" {word}")) == 1 else THING_SIZE if nouns.get(word) else ANY_SIZE
        )

    words = [word for word, size in sizes.items() if size <= 50 and size <= limit(word)]
    words = [word for word in words if word.islower() or sizes.get(word.lower(), 99) > sizes[word]]
    compounds = [
        noun
        for noun, thing in nouns.items()
        if thing and noun.count(" ") == 1 and all(sizes.get(part, 99) <= PART_SIZE for part in noun.split())
    ]
    priors = log_probabilities(model, tokenizer, [*words, *compounds, *{noun.split()[1] for noun in compounds}])

    def fixedness(noun: str) -> float:
        """A compound counts for being common, and for being commoner than its parts would make it."""
        return priors[noun] - 0.5 * priors[noun.split()[1]]

    words += sorted(compounds, key=fixedness, reverse=True)[:COMPOUNDS]
    plurals = {word: str(english.plural_noun(word)) for word in words if word in nouns}
    plurals = {word: plural for word, plural in plurals.items() if plural != word and plural.split()[-1] in sizes}
    # A plural with a meaning of its own, such as "glasses" or "does", keeps a line.
    singulars = {plural: word for word, plural in plurals.items()}
    own = {
        p for p, word in singulars.items() if p in priors and (p in nouns or sizes.get(p, 0) + 10 < sizes.get(word, 0))
    }
    nouns |= {plural: True for plural in own if plural in nouns and nouns[singulars[plural]]}
    plurals = {word: plural for word, plural in plurals.items() if word not in singulars and plural not in own}
    words = sorted(set(words) - (set(singulars) - own), key=lambda word: (-priors[word], word))
    plurals = {word: plural for word, plural in plurals.items() if sizes[plural.split()[-1]] <= PART_SIZE}
    with FILE.open("w", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow(["word", "plural", "thing", "log_prior"])
        writer.writerows([w, plurals.get(w, ""), int(nouns.get(w, False)), round(priors[w], 1)] for w in words)
    print(f"{len(words)} words and {len(plurals)} plurals are in {FILE}")


if __name__ == "__main__":
    main()
