"""The report: one HTML page that needs no other file. The template escapes every value."""

import math
from base64 import b64encode
from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

import jinja2

from grounded_perplexity.scores import case_values

from ...evaluation.intervals import intervals
from ...evaluation.results import Record, Results, is_phrases
from ...evaluation.table_formats import cell_text
from ...evaluation.tables import preface
from .columns import LABELS
from .findings import RULE, findings
from .studies import Study

_SCORES = {"log_gppl_all": "log G-PPL All", "log_gppl_any": "log G-PPL Any", "ghr_at_1_all": "G-HR@1 All"}
_SCORES |= {"log_ppl": "log PPL", "hr_at_1": "HR@1", "iou_all": "IoU All", "iou_any": "IoU Any", "acc_all": "Acc All"}

_SCRIPT = """
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement, body = heading.closest("table").tBodies[0];
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    body.append(...[...body.rows].sort((first, second) => {
      const [a, b] = [first, second].map(row => row.cells[heading.cellIndex]);
      if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;  // blanks stay last
      if (a.dataset.value) return sign * (a.dataset.value - b.dataset.value || 0);
      return sign * a.textContent.localeCompare(b.textContent);
    }));
  });
}
"""

_TEMPLATE = """<!doctype html>
{% macro grid(rows) %}
<div class="scroll"><table>
<thead><tr>{% for name in rows[0] %}<th class="text">{{ name }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in rows[1:] %}<tr>{% for cell in row %}<td class="text">{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</tbody></table></div>
{% endmacro %}
{% macro sortable(id, table) %}
<div class="scroll tall"><table id="{{ id }}">
<thead><tr>{% for name in table %}<th{% if table[name].iloc[0] is string %} class="text"{% endif %}>
<button>{{ labels.get(name, name) }}</button></th>{% endfor %}</tr></thead>
<tbody>{% for row in table.itertuples(index=False) %}<tr>{% for cell in row %}
{% if cell is string %}<td class="text">{{ labels.get(cell, cell) if id.endswith("regression") else cell }}</td>
{% else %}<td data-value="{{ cell | replace("inf", "Infinity") }}">{{ number(table.columns[loop.index0], cell) }}</td>
{% endif %}{% endfor %}</tr>
{% endfor %}</tbody></table></div>
{% endmacro %}
{% macro rectangles(boxes, kind) %}{% for x0, y0, x1, y1 in boxes %}
<rect class="{{ kind }}" x="{{ x0 }}" y="{{ y0 }}" width="{{ x1 - x0 }}" height="{{ y1 - y0 }}"/>
{% endfor %}{% endmacro %}
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{{ script_digest }}'">
<title>{{ name }}: word learning</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 82rem; margin: 2rem auto;
  padding: 0 1rem }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc } p, li { max-width: 60rem } nav a { margin-right: 1rem }
img { max-width: 100% } .scroll { overflow: auto } .tall { max-height: 32rem }
table { border-collapse: collapse; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .5rem; text-align: right } td { white-space: nowrap } .text { text-align: left }
th { position: sticky; top: 0; background: #e8ecef } tbody tr:nth-child(even) { background: #f6f7f8 }
th button { font: inherit; color: inherit; text-align: inherit; background: none; border: 0; padding: 0;
  cursor: pointer }
[aria-sort=ascending] button::after { content: " \\25B2" } [aria-sort=descending] button::after { content: " \\25BC" }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 1rem }
figure { margin: 0; font-size: 13px; overflow-wrap: anywhere } svg { width: 100%; height: 15rem; background: #f6f7f8 }
rect { fill: none; stroke-width: 3px; vector-effect: non-scaling-stroke } small { display: block; color: #555 }
.gold { stroke: #ffd000; stroke-width: 5px } .predicted { stroke: #0060ff; stroke-dasharray: 7 4 }
</style></head><body>
<h1>{{ name }}: word learning</h1>
<nav><a href="#scores">Scores</a><a href="#findings">The paper's findings</a>
{% for study in studies %}<a href="#{{ study.test }}">{{ study.title }}</a>{% endfor %}<a href="#cases">Cases</a></nav>
<ul>{% for note in notes %}<li>{{ note }}</li>{% endfor %}</ul>

<h2 id="scores">Scores</h2>
<p>{{ preface }} Shares are in percent.</p>
{{ grid(scores) }}

<h2 id="findings">The paper's findings</h2>
<p>Those of Ma, Pan and Chai (2023), whose model and words differ from these. {{ rule }}</p>
{{ grid(findings) }}

{% for study in studies %}
<h2 id="{{ study.test }}">{{ study.title }}</h2>
<ul>{% for note in study.notes %}<li>{{ note }}</li>{% endfor %}</ul>
<img alt="Heat map of the regression table below" src="data:image/png;base64,{{ heat_maps[study.test] | base64 }}">
<details><summary>Regression table</summary>{{ sortable(study.test + "-regression", study.regression) }}</details>
<h3>Each predictor alone</h3>
<p>A dot is a fitted word. A slope here can differ from its beta, which holds the other predictors fixed.</p>
<img alt="Each outcome against each predictor" src="data:image/png;base64,{{ scatter_plots[study.test] | base64 }}">
<h3>Words</h3>
<p>Click a heading to sort. IoU and log G-PPL follow the Any protocol.</p>
{{ sortable(study.test + "-words", study.words.reset_index()) }}
{% endfor %}

<h2 id="cases">Cases</h2>
<p>Gold boxes are solid yellow, and predicted ones dashed blue. The masked word is marked. These are the extremes, not a
sample. The photos keep their owners' licence: check it before you share this page.</p>
{% for title, cases in gallery.items() %}
<h3>{{ title }}</h3>
<div class="gallery">{% for case in cases %}{% set before, _, after = case.text.partition("<mask>") %}
<figure><svg viewBox="0 0 {{ case.width }} {{ case.height }}" role="img" aria-label="Photo {{ case.photo_id }}">
<image width="{{ case.width }}" height="{{ case.height }}"
 href="data:image/jpeg;base64,{{ photos[case.photo_id] | base64 }}"/>
{{ rectangles(case.gold_boxes, "gold") }}{{ rectangles(case.get("boxes", []), "predicted") }}</svg>
<figcaption><span class="caption">{{ before }}<mark>{{ case.word }}</mark>{{ after }}</span>
{% if case.get("words") %}<small>Answers: {{ case.words[:3] | map(attribute="word") | join(", ") }}</small>{% endif %}
<small>{% if "rank" in case %}Rank {{ case.rank }}, log PPL {{ number("", case.log_ppl) }}. {% endif %}
{% if "iou_any" in case %}IoU {{ number("", case.iou_any) }}. {% endif %}Photo {{ case.photo_id }}</small>
</figcaption></figure>
{% endfor %}</div>
{% endfor %}
<script>{{ script | safe }}</script>
</body></html>
"""


def render_page(
    results: Results,
    studies: Sequence[Study],
    notes: Sequence[str],
    gallery: Mapping[str, list[Record]],
    **pictures: Mapping[str, bytes],
) -> str:
    """`pictures` are `heat_maps` and `scatter_plots` by test, and `photos` by id."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["base64"] = _base64
    environment.globals |= {"labels": LABELS, "number": _number}
    return environment.from_string(_TEMPLATE).render(
        name=results.name,
        notes=notes,
        preface=preface([results], authors_rules=False),
        scores=_scores(results),
        rule=RULE,
        findings=findings(studies),
        studies=studies,
        gallery=gallery,
        script=_SCRIPT,
        script_digest=_base64(sha256(_SCRIPT.encode()).digest()),
        **pictures,
    )


def _base64(content: bytes) -> str:
    return b64encode(content).decode()


def _number(column: str, value: Any) -> str:
    if isinstance(value, int):
        return str(value)
    return "" if math.isnan(value) else f"{value:.2g}" if column.split("_")[0] == "p" else f"{value:z.2f}"


def _scores(results: Results) -> list[list[str]]:
    scores = {test: intervals(cases, case_values) for test, cases in results.sets.items() if not is_phrases(test)}
    keys = [key for key in _SCORES if any(key in found for found in scores.values())]
    return [
        ["Test", "Cases", *(_SCORES[key] for key in keys)],
        *(
            [test, f"{len(results.sets[test]):,}", *(cell_text(key, found.get(key)) for key in keys)]
            for test, found in scores.items()
        ),
    ]
