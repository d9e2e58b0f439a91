"""The kinds of field that the page is made of."""

from typing import Any

import gradio as gr


def text_field(name: str, label: str, example: str, lines: int = 1) -> gr.Textbox:
    return gr.Textbox("", label=label, placeholder=f"For example: {example}", lines=lines, elem_id=name)


def uploads(name: str, label: str) -> gr.File:
    """Not Gradio's field for images, which turns HEIC away in browsers that do not know the format."""
    return gr.File(label=label, file_count="multiple", elem_id=name, elem_classes=["uploads", "takes-drops"])


def picture(name: str, label: str, **options: Any) -> gr.Image:
    return gr.Image(label=label, show_label=False, format="jpeg", interactive=False, elem_id=name, **options)


def markup(name: str, html: str = "", script: str | None = None) -> gr.HTML:
    """Its content must come from `render`, which escapes what visitors typed."""
    return gr.HTML(html, js_on_load=script, apply_default_css=False, elem_id=name, elem_classes="markup")
