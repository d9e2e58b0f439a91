"""The page. What a visitor typed comes back in text boxes or pixels alone: Gradio's Markdown and toasts are HTML."""

import shutil
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gradio as gr

from ..model.captions import MASK
from ..model.predictor import Predictor
from .asking import name_and_locate, preview, surprisals
from .events import Events, Updates
from .visitor import KEPT_HOURS, Visitor, Visitors

_INTRODUCTION = """# OctoBERT
It names the word behind each `<mask>`, and boxes what the word refers to.

It knows English names of everyday things. It misses small things, confuses look-alikes, and judges whether a thing is
there by its noun alone."""
_TEACHING = f"""## Teach words
Type a word, real or made up, and add a few photos of what it names. If a box is on the wrong thing, click
the right one. To tell look-alikes apart, teach a word for each, or add counter-examples.

Your words are for this browser alone. They last for {KEPT_HOURS} hours after your last request, or until you forget
them or the demo stops."""


class _Starter(NamedTuple):
    photo: str
    text: str
    phrases: str = ""
    candidates: str = ""


_STARTERS = {
    "Name": _Starter("coffee.jpg", "A <mask> of coffee on a saucer with a <mask>."),
    "Locate": _Starter("astronaut.jpg", "A woman, a flag, a helmet and a dog.", "a flag\na helmet\na dog"),
    "Choose": _Starter("cat.jpg", "A close-up of a <mask>.", candidates="cat, dog, fox, guinea pig"),
    "Surprisal": _Starter("photographer.jpg", "A man with a camera on a tripod eats a banana."),
}


class _Asking:
    def __init__(self, events: Events, photos: Path) -> None:
        self._photos = photos
        with gr.Row():
            with gr.Column():
                with gr.Row(elem_id="starters"):
                    starters = {
                        name: gr.Button(name, icon=photos / starter.photo, size="sm", min_width=70, elem_id=name)
                        for name, starter in _STARTERS.items()
                    }
                # Gradio's own field for images turns HEIC away, in browsers that do not know the format.
                self.photo = gr.File(label="Photo", elem_id="photo", elem_classes="uploads")
                self.preview = _picture("preview", "Photo", height=150, buttons=[])
                self.caption = _field("caption", "Caption", example="A <mask> on a sofa.")
                phrases = _field("phrases", "Phrases of the caption to locate (optional, one on each line)", lines=2)
                self.candidates = _field(
                    "candidates", "Words to choose among (optional, a line for each mask)", "cat, dog, fox", lines=2
                )
                with gr.Row():
                    ask = gr.Button("Name and locate", variant="primary", elem_id="ask")
                    score = gr.Button("Surprisal of each word", elem_id="score")
            with gr.Column(), gr.Column(scale=0, elem_id="result"):
                self.answer = gr.Textbox(label="Answer", lines=2, max_lines=8, interactive=False, elem_id="answer")
                self.picture = _picture("picture", "Boxes", height=480, buttons=["download"])

        self.inputs, self.outputs = [self.photo, self.caption, phrases, self.candidates], [self.answer, self.picture]
        self.cleared: Updates = {self.answer: "", self.picture: None}
        on = partial(events.on, stale=[self.picture], reveal="result")
        on([ask.click, self.caption.submit], self.ask, self.inputs, self.outputs)
        on([score.click], self._score, self.inputs[:2], self.outputs)
        for name, button in starters.items():
            on([button.click], partial(self._start, _STARTERS[name]), [], [*self.outputs, *self.inputs, self.preview])
        shown = [*self.outputs, self.preview]
        events.on([self.photo.upload], self._show, [self.photo], shown, stale=shown[1:])
        events.on([self.photo.clear], lambda _: self.cleared | {self.preview: None}, [], shown)

    def ask(self, visitor: Visitor, *row: Any) -> Updates:
        return dict(zip(self.outputs, name_and_locate(visitor.predictor, *row), strict=True))

    def _score(self, visitor: Visitor, *row: Any) -> Updates:
        return dict(zip(self.outputs, surprisals(visitor.predictor, *row), strict=True))

    def _start(self, starter: _Starter, visitor: Visitor) -> Updates:
        row = str(self._photos / starter.photo), *starter[1:]
        asks = "<mask>" in starter.text or starter.phrases
        answered = self.ask(visitor, *row) if asks else self._score(visitor, *row[:2])
        return dict(zip(self.inputs, row, strict=True)) | {self.preview: preview(row[0])} | answered

    def _show(self, _: Visitor, photo: str) -> Updates:
        return self.cleared | {self.preview: preview(photo)}


class _Teaching:
    def __init__(self, events: Events, page: gr.Blocks, asking: _Asking, source: str, files: Path) -> None:
        self._asking, self._source, self._files = asking, source, files
        with gr.Row():
            with gr.Column():
                word = _field("word", "Word", example="toma")
                examples = _uploads("examples", "Photos of it")
                captions = _field(
                    "captions",
                    "Captions with the word (optional: one line for all photos, or a line for each)",
                    example="A toma lies on a table.",
                    lines=2,
                )
                counters = _uploads("counters", "Counter-examples: what it is not (optional)")
                with gr.Row():
                    teach = gr.Button("Teach", variant="primary", min_width=130, elem_id="teach")
                    forget = gr.Button("Forget", min_width=130, elem_id="forget")
                    save = gr.Button("Save model", min_width=130, elem_id="save")
            with gr.Column():
                with gr.Column(scale=0, elem_id="taught"):
                    self.status = gr.Textbox(label="Message", lines=2, interactive=False, elem_id="status")
                    self.words = gr.Textbox(label="Taught words", interactive=False, elem_id="words")
                    self.download = gr.File(label="Model", interactive=False, visible=False, elem_id="download")
                compare = gr.Button("Which of them is in the photo above?", elem_id="compare")
                self.lesson = gr.State()  # that of the sheet, since another tab may teach meanwhile
                self.sheet = _picture("referents", "What it took the word to mean", buttons=[])

        self._emptied: Updates = {examples: None, counters: None, captions: ""}
        outputs = [self.status, self.words, self.sheet, self.lesson, self.download]
        on = partial(events.on, outputs=[*outputs, *asking.outputs, *self._emptied], reveal="taught")
        on([teach.click], self._teach, [word, examples, captions, counters])
        on([self.sheet.select], self._correct, [self.lesson], with_click=True)
        on([forget.click], self._forget, [word])
        on([save.click], self._save, [])
        asked = [*asking.outputs, asking.caption, asking.candidates]
        events.on([compare.click], self._compare, asking.inputs[:2], asked, stale=[asking.picture], reveal="result")
        events.on([page.load], self._known, [], outputs)

    def _known(self, visitor: Visitor) -> Updates:
        return {
            self.words: ", ".join(visitor.words) or "None yet.",
            self.sheet: visitor.latest and visitor.latest.sheet,
            self.lesson: visitor.latest,
            self.download: gr.update(visible=False),
        }

    def _changed(self, visitor: Visitor, message: str) -> Updates:
        return self._known(visitor) | self._asking.cleared | {self.status: message}

    def _teach(self, visitor: Visitor, word: str, *uploads: Any) -> Updates:
        visitor.teach(word, *uploads)
        return self._changed(visitor, f'Learned "{word.strip()}". Ask about another photo above.') | self._emptied

    def _correct(self, visitor: Visitor, *click: Any) -> Updates:
        visitor.correct(*click)
        return self._changed(visitor, "Learned again, from the place that you clicked.")

    def _compare(self, visitor: Visitor, photo: str | None, text: str) -> Updates:
        if len(visitor.words) < 2:
            raise ValueError("teach at least two words first")
        text, words = text if len(MASK.findall(text)) == 1 else "This is a <mask>.", ", ".join(visitor.words)
        typed = {self._asking.caption: text, self._asking.candidates: words}
        return typed | self._asking.ask(visitor, photo, text, "", words)

    def _forget(self, visitor: Visitor, word: str) -> Updates:
        visitor.forget(word)
        return self._changed(visitor, f'Forgot "{word.strip()}".')

    def _save(self, visitor: Visitor) -> Updates:
        return {
            self.status: "Download and unzip the file, and pass its folder as --model.",
            self.download: gr.update(value=visitor.save(self._source, self._files), visible=True),
        }


def build_page(predictor: Predictor, source: str, files: Path) -> gr.Blocks:
    """`source` is the model's checkpoint, and `files` the folder of uploads and downloads."""
    (photos := files / "starters").mkdir()  # Gradio serves no file from the package
    for starter in _STARTERS.values():
        shutil.copyfile(Path(__file__).with_name("photos") / starter.photo, photos / starter.photo)
    with gr.Blocks(title="OctoBERT", analytics_enabled=False) as page:
        events = Events(Visitors(predictor), files)
        gr.Markdown(_INTRODUCTION)
        asking = _Asking(events, photos)
        gr.Markdown(_TEACHING)
        _Teaching(events, page, asking, source, files)
    return page


def _field(name: str, label: str, example: str | None = None, lines: int = 1) -> gr.Textbox:
    placeholder = example and f"For example: {example}"
    return gr.Textbox("", label=label, placeholder=placeholder, lines=lines, elem_id=name)


def _uploads(name: str, label: str) -> gr.File:
    return gr.File(label=label, file_count="multiple", elem_id=name, elem_classes="uploads")


def _picture(name: str, label: str, **options: Any) -> gr.Image:
    return gr.Image(label=label, show_label=False, format="jpeg", interactive=False, elem_id=name, **options)
