"""The report: one HTML page that needs no other file. The template escapes every value."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256

import jinja2

from ...evaluation.results import Results
from ...evaluation.tables import preface
from . import page_tables
from .columns import PREDICTORS
from .findings import RULE
from .gallery import Exhibit
from .glossary import TERMS
from .page_style import SCRIPT, STYLE
from .plots import PANEL_WIDTH, scatter_plots
from .regression import ALPHA, CLEAR
from .studies import Study

_TEMPLATE = """<!doctype html>
{% macro content(cell) %}{{ cell.text }}{% if cell.note %}<small>{{ cell.note }}</small>{% endif %}{% endmacro %}
{% macro grid(id, table, kind) %}
<div class="scroll {{ kind }}" tabindex="0"><table id="{{ id }}">
<thead><tr>{% for cell in table.headings %}<th scope="col">
{%- if kind == "sortable" %}<button>{{ content(cell) }}</button>{% else %}{{ content(cell) }}{% endif %}</th>
{% endfor %}</tr></thead>
<tbody>{% for row in table.rows %}<tr>{% for cell in row %}{% set tag = "th" if loop.first else "td" %}
<{{ tag }}{{ {
  "scope": "row" if loop.first else none,
  "class": "muted" if cell.muted else none,
  "style": "background: " + cell.colour if cell.colour else none,
  "data-value": none if cell.value is none else cell.value | replace("inf", "Infinity"),
} | xmlattr }}>{{ content(cell) }}</{{ tag }}>{% endfor %}</tr>
{% endfor %}</tbody></table></div>
{% endmacro %}
{% macro explain(keys) %}
<dl>{% for key in keys %}<dt>{{ terms[key].label }}</dt><dd>{{ terms[key].meaning }}</dd>{% endfor %}</dl>
{% endmacro %}
{% macro outlines(boxes, kind) %}{% for x0, y0, x1, y1 in boxes %}
<span class="{{ kind }}" style="inset: {{ "%.2f%% %.2f%% %.2f%% %.2f%%" % (y0, 100 - x1, 100 - y1, x0) }}"></span>
{% endfor %}{% endmacro %}
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{{ script_digest }}'">
<title>{{ name }}: word learning</title>
<style>{{ style | safe }}</style></head><body>
<h1>{{ name }}: word learning</h1>
<p>How well does this system know words, and what makes a word easy for it? In each <b>case</b>, one word of a photo's
caption is hidden. The system should <b>name</b> the word, and <b>locate</b> what it refers to by drawing boxes. The
data's own boxes are called <b>gold</b>. The task and this analysis follow <b>the paper</b>: Ma, Pan and Chai,
“World-to-Words” (ACL 2023).</p>
<nav><a href="#scores">Scores</a><a href="#predictors">Predictors</a><a href="#findings">The paper's findings</a>
{% for study in studies %}<a href="#{{ study.test }}">{{ study.title }}</a>{% endfor %}<a href="#cases">Cases</a></nav>
<ul id="notes">{% for note in notes %}<li>{{ note }}</li>{% endfor %}</ul>

<h2 id="scores">Scores</h2>
<p>{{ preface }} Every share on this page is in percent; the CSV files that go with it hold shares from 0 to 1.</p>
{{ grid("scores-table", scores, "") }}{{ explain(scores.terms) }}

<h2 id="predictors">Predictors</h2>
<p>Each word has its own scores, and these properties. Each score is regressed on all of them at once, over the words.
A predictor's <b>beta</b> is how many standard deviations the score rises when the predictor rises by one and the
others stay fixed. {{ clear }} These are associations, not causes.</p>
{{ explain(predictors) }}

<h2 id="findings">The paper's findings</h2>
<p>Do they hold here, with another model and other words? {{ rule }}</p>
{{ grid("findings-table", tables.findings_table(studies), "prose") }}

{% for study in studies %}
{% set regression, words = tables.regression_table(study), tables.words_table(study) %}
<h2 id="{{ study.test }}">{{ study.title }}</h2>
<p>{{ study.fitted | length }} of {{ study.words | length }} words are fitted.</p>
<ul>{% for note in study.notes %}<li>{{ note }}</li>{% endfor %}</ul>
<h3>All predictors together</h3>
<p>Cells give the beta. Red: more of this predictor makes a word harder. Blue: easier. The deeper the colour, the
smaller p; there is none where p is above {{ alpha }}. A star marks a clear effect.</p>
{{ grid(study.test + "-effects", tables.effects_table(study), "effects") }}
<details><summary>Regression table</summary>
{{ grid(study.test + "-regression", regression, "sortable") }}{{ explain(regression.terms) }}</details>
<h3>Each predictor alone</h3>
<p>A dot is a fitted word, and r the correlation. A slope here can differ from its beta, which holds the other
predictors fixed.</p>
<div class="panels">{% for predictor, picture in scatter_plots(study).items() %}
<img alt="Each score against {{ terms[predictor].label }}" width="{{ panel_width }}" src="{{ picture | url("png") }}">
{% endfor %}</div>
<h3>Words</h3>
<p>Click a heading to sort. A blank is a value that the word lacks. The same table is in the file
{{ study.prefix }}all_words.csv.</p>
{{ grid(study.test + "-words", words, "sortable") }}{{ explain(words.terms) }}
{% endfor %}

<h2 id="cases">Cases</h2>
<p>These are the extremes, not a sample. The hidden word is marked, and its rank is its place among the system's
guesses. Gold boxes are solid yellow and the system's dashed blue and white, each drawn just outside its box. A small
gold box also has a close-up. The photos keep their owners' licence: check it before you share this page.</p>
{% for title, exhibits in gallery.items() %}
<h3>{{ title }}</h3>
<div class="gallery">{% for case, photo, close_up, gold, predicted in exhibits %}
{% set before, _, after = case.text.partition("<mask>") %}
<figure><div class="photo" style="max-width: {{ (15 * case.width / case.height) | round(2) }}rem">
<img alt="Photo {{ case.photo_id }}" src="{{ photo | url("jpeg") }}">
{{ outlines(gold, "gold") }}{{ outlines(predicted, "predicted") }}</div>
<figcaption>
{% if close_up %}<img class="close-up" alt="Close-up of the smallest gold box" src="{{ close_up | url("jpeg") }}">
{% endif %}<span class="caption">{{ before }}<mark>{{ case.word }}</mark>{{ after }}</span>
{% if case.get("words") %}
<small>The system's guesses: {{ case.words[:3] | map(attribute="word") | join(", ") }}</small>{% endif %}
<small class="scores">
{%- if "rank" in case %}Rank {{ case.rank }}, log PPL {{ tables.number("log_ppl", case.log_ppl) }}. {% endif %}
{% if "iou_any" in case %}IoU Any {{ tables.number("iou_any", case.iou_any) }}%. {% endif %}
Photo {{ case.photo_id }}</small></figcaption></figure>
{% endfor %}</div>
{% endfor %}
<script>{{ script | safe }}</script>
</body></html>
"""


def render_page(
    results: Results, studies: Sequence[Study], notes: Sequence[str], gallery: Mapping[str, list[Exhibit]]
) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["url"] = lambda picture, kind: f"data:image/{kind};base64,{b64encode(picture).decode()}"
    environment.globals |= {"tables": page_tables, "terms": TERMS, "scatter_plots": scatter_plots}
    return environment.from_string(_TEMPLATE).render(
        name=results.name,
        notes=notes,
        preface=preface([results], authors_rules=False),
        scores=page_tables.scores_table(results),
        predictors=[name for name in PREDICTORS if any(name in study.words for study in studies)],
        alpha=ALPHA,
        clear=CLEAR,
        rule=RULE,
        studies=studies,
        gallery=gallery,
        panel_width=PANEL_WIDTH,
        style=STYLE,
        script=SCRIPT,
        script_digest=b64encode(sha256(SCRIPT.encode()).digest()).decode(),
    )
