"""The page. What a visitor typed comes back in text boxes or pixels alone: Gradio's Markdown and toasts are HTML."""

import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr

from ..model.predictor import Predictor
from .visitor import Visitor

_TEACHING = (
    "Type a word, real or made up, and add a few photos of what it names. "
    "Words that you teach are for this browser tab alone, and are lost when you reload it unless you save the model."
)
_FAILED = "That failed. Is the photo a JPEG or a PNG? The terminal that runs the demo shows the cause."

Updates = dict[Any, Any]


def build_page(predictor: Predictor, source: str, files: Path) -> gr.Blocks:
    """`source` is the model's checkpoint, and `files` the folder of uploads and downloads."""
    with gr.Blocks(title="OctoBERT", analytics_enabled=False) as page:
        state = gr.State()
        gr.Markdown("# OctoBERT\nIt names the word behind each `<mask>`, and boxes what the word refers to.")
        with gr.Row():
            with gr.Column():
                # The file goes to `load_photo` untouched, so that it is read as the commands read it.
                photo = gr.Image(
                    label="Photo", type="filepath", image_mode=None, sources=["upload"], height=300, elem_id="photo"
                )
                caption = gr.Textbox("", label="Caption", placeholder="A <mask> on a sofa.", elem_id="caption")
                phrases = gr.Textbox(
                    "",
                    label="Phrases of the caption to locate (optional, one on each line)",
                    lines=2,
                    elem_id="phrases",
                )
                ask_button = gr.Button("Name and locate", variant="primary", elem_id="ask")
            with gr.Column():
                picture = gr.Image(
                    label="Boxes", show_label=False, format="jpeg", height=400, buttons=["download"], elem_id="picture"
                )
                answer = gr.Textbox(label="Answer", lines=3, interactive=False, elem_id="answer")

        gr.Markdown(f"## Teach a word\n{_TEACHING}")
        with gr.Row():
            with gr.Column():
                word = gr.Textbox("", label="Word", placeholder="toma", elem_id="word")
                examples = gr.File(label="Photos", file_count="multiple", height=140, elem_id="examples")
                captions = gr.Textbox(
                    "",
                    label="Captions with the word (optional: one line for all photos, or a line for each)",
                    placeholder="A toma lies on a table.",
                    lines=2,
                    elem_id="captions",
                )
                with gr.Row():
                    teach_button = gr.Button("Teach", variant="primary", min_width=130, elem_id="teach")
                    forget_button = gr.Button("Forget", min_width=130, elem_id="forget")
                    save_button = gr.Button("Save model", min_width=130, elem_id="save")
            with gr.Column():
                referents = gr.Gallery(
                    label="What it took the word to mean",
                    format="jpeg",
                    columns=2,
                    fit_columns=False,
                    height=320,
                    object_fit="contain",
                    interactive=False,
                    buttons=[],
                    elem_id="referents",
                )
                status = gr.Textbox(
                    _known(Visitor(predictor)), label="Taught words", interactive=False, elem_id="status"
                )
                download = gr.File(label="Model", interactive=False, visible=False, elem_id="download")

        def ask(visitor: Visitor, *row: Any) -> Updates:
            return dict(zip((picture, answer), visitor.ask(*row), strict=True))

        def teach(visitor: Visitor, *lesson: Any) -> Updates:
            return {referents: visitor.teach(*lesson), status: _known(visitor), download: gr.update(visible=False)}

        def forget(visitor: Visitor, old_word: str) -> Updates:
            visitor.forget(old_word)
            return {referents: None, status: _known(visitor), download: gr.update(visible=False)}

        def save(visitor: Visitor) -> Updates:
            file = gr.update(value=visitor.save(source, files), visible=True)
            return {
                status: f"{_known(visitor)}\nDownload and unzip the file, and pass its folder as --model.",
                download: file,
            }

        def on(triggers: list[Any], action: Callable[..., Updates], inputs: list[Any], outputs: list[Any]) -> None:
            """A refusal goes to the first of the outputs, and empties the second, which would be out of date."""

            def refusal(message: str) -> Updates:
                return {outputs[0]: message, outputs[1]: None}

            def respond(visitor: Visitor | None, *values: Any) -> Updates:
                visitor = visitor or Visitor(predictor)
                try:
                    return {state: visitor, **action(visitor, *values)}
                except (ValueError, OSError) as error:
                    return refusal("Error: " + re.sub(re.escape(f"{files}{os.sep}") + r"\w+[/\\]", "", str(error)))

            # One request at a time, since all visitors share the towers.
            event = gr.on(
                triggers, respond, [state, *inputs], [state, *outputs], concurrency_id="model", api_visibility="private"
            )
            event.failure(lambda: refusal(_FAILED), None, outputs[:2], api_visibility="private")

        on([ask_button.click, caption.submit], ask, [photo, caption, phrases], [answer, picture])
        on([teach_button.click], teach, [word, examples, captions], [status, referents, download])
        on([forget_button.click], forget, [word], [status, referents, download])
        on([save_button.click], save, [], [status, download])
    return page


def _known(visitor: Visitor) -> str:
    return ", ".join(visitor.words) or "None yet."
