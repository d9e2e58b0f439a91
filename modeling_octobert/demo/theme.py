"""How the page looks: system fonts, and text with a contrast of at least 4.5:1, by day and by night."""

import gradio as gr

CSS = """
#starters { gap: 8px; flex-wrap: nowrap }
#starters button { flex-direction: column; gap: 4px; padding: 4px }
#starters img { width: 100%; height: 64px; margin: 0; object-fit: cover; object-position: 50% 20%; border-radius: 4px }
#result, #taught { flex: none !important; min-width: 0 !important }
.uploads .wrap { min-height: 0; flex-direction: row; gap: 8px; padding: 36px 8px 12px; font-size: var(--text-md) }
.uploads .icon-wrap { display: none }
::placeholder { font-style: italic }
#referents img { cursor: crosshair }
"""

_FAINT_TEXTS = """body_text_color_subdued block_label_text_color block_title_text_color block_info_text_color
    input_placeholder_color""".split()


def theme() -> gr.themes.Base:
    colours = dict.fromkeys(_FAINT_TEXTS, "*neutral_600") | {f"{name}_dark": "*neutral_300" for name in _FAINT_TEXTS}
    for mode in ("", "_dark"):
        colours[f"button_primary_background_fill{mode}"] = "*primary_700"
        colours[f"button_primary_background_fill_hover{mode}"] = "*primary_800"
    fonts = gr.themes.Default(font=gr.themes.Font("sans-serif"), font_mono=gr.themes.Font("monospace"))
    return fonts.set(link_text_color_dark="*secondary_300", **colours)
