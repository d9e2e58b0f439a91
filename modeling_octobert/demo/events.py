"""Runs what a visitor asked for with their own model, and shows the outcome or the refusal."""

import os
import re
import secrets
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from .visitor import Visitors

_FAILED = "That failed. The terminal that runs the demo shows the cause."
_REVEAL = "() => setTimeout(() => document.getElementById('{}').scrollIntoView({{block: 'nearest'}}), 100)"

Updates = dict[Any, Any]


class Events:
    def __init__(self, visitors: Visitors, files: Path) -> None:
        self._visitors = visitors
        self._folders = re.compile(re.escape(f"{files}{os.sep}") + r"\w+[/\\]")
        # Gradio reloads the page after a dropped connection, and that ends its own session.
        self._key = gr.BrowserState("", storage_key="octobert-visitor", secret="octobert")

    def on(
        self,
        triggers: list[Any],
        action: Callable[..., Updates],
        inputs: list[Any],
        outputs: list[Any],
        stale: Sequence[Any] = (),
        reveal: str | None = None,
        with_click: bool = False,
    ) -> None:
        """A refusal goes to the first of the outputs, and empties `stale`. The element `reveal` comes into view.

        `action` gets the visitor, the inputs' values and, `with_click`, the x and y of a click on a picture.
        """

        def refusal(message: str) -> Updates:
            return {outputs[0]: message} | dict.fromkeys(stale)

        def respond(event: gr.EventData, key: str, *values: Any) -> Updates:
            visitor = self._visitors.find(key := key or secrets.token_hex(16))
            try:
                updates = action(visitor, *values, *(event.index if with_click else ()))
            except (ValueError, OSError) as error:
                updates = refusal("Error: " + self._folders.sub("", str(error)))
            self._visitors.keep(key, visitor)
            return {self._key: key} | updates

        private: dict[str, Any] = {"api_visibility": "private", "show_progress_on": outputs[0]}
        # One request at a time, since all visitors share the towers.
        event = gr.on(triggers, respond, [self._key, *inputs], [self._key, *outputs], concurrency_id="model", **private)
        event.failure(lambda: refusal(_FAILED), None, list(refusal(_FAILED)), **private)
        if reveal:
            event.then(None, js=_REVEAL.format(reveal), **private)
