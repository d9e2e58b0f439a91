"""Serves the page, with everything in Gradio that would reach another host turned off."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import gradio as gr

from ..checkpoints.loading import load_checkpoint
from ..model.predictor import Predictor
from ..model.torch_backend import TorchBackend
from .page import build_page

_MAX_UPLOAD = "200mb"
_MAX_VISITORS = 100  # each may have a copy of the model's trained part; the least recent is dropped


@contextmanager
def serving(source: str, host: str, port: int | None, precision: str) -> Iterator[str]:
    """Yields the page's address. Visitors' photos and models are deleted at the end."""
    predictor = Predictor(TorchBackend(*load_checkpoint(source), precision))
    predictor.backend.warm_up()
    with tempfile.TemporaryDirectory(prefix="octobert-demo-") as scratch:
        files = Path(scratch).resolve()
        os.environ.update(GRADIO_TEMP_DIR=str(files), GRADIO_ANALYTICS_ENABLED="False")
        page = build_page(predictor, source, files)
        try:
            _, address, _ = page.launch(
                server_name=host,
                server_port=port,
                share=False,
                ssr_mode=False,
                mcp_server=False,
                run_history=False,
                enable_monitoring=False,
                footer_links=[],
                theme=gr.themes.Default(font=gr.themes.Font("sans-serif"), font_mono=gr.themes.Font("monospace")),
                max_file_size=_MAX_UPLOAD,
                state_session_capacity=_MAX_VISITORS,
                prevent_thread_lock=True,
                quiet=True,
            )
        except OSError as error:
            raise OSError(f"cannot listen on {host}, port {port or 'any'}; check --host and --port") from error
        try:
            yield address
        finally:
            page.close(verbose=False)
