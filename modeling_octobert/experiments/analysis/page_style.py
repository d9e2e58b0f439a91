"""How the report looks on a desk, on a phone and on paper, and how its tables sort."""

STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff; max-width: 90rem; margin: 2rem auto;
  padding: 0 1rem; print-color-adjust: exact }
h1, p, li, dd, figure { overflow-wrap: anywhere } h1 { line-height: 1.2 }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #ccc } p, li, dl { max-width: 60rem } ul { padding-left: 1.2rem }
nav { display: flex; flex-wrap: wrap; gap: .25rem 1rem } summary { cursor: pointer; margin: .75rem 0 }
small { display: block; font-size: max(11px, .85em); font-weight: 400 }
dl { display: grid; grid-template-columns: 11rem 1fr; gap: .2rem 1rem; font-size: 13px }
dt { font-weight: 600 } dd { margin: 0 }

.scroll { overflow: auto; width: fit-content; max-width: 100% } .sortable { max-height: min(32rem, 80vh) }
table { border-spacing: 0; font-size: 13px; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .5rem; text-align: right; background: inherit } td { white-space: nowrap }
tr { background: #fff } tbody tr:nth-child(even) { background: #f6f7f8 }
thead tr { position: sticky; top: 0; z-index: 1; background: #e8ecef } thead th { vertical-align: top }
th:first-child { position: sticky; left: 0; text-align: left; border-right: 1px solid #ccc }
tbody th { font-weight: 400 } .muted { color: #595959 } .sortable .muted { font-style: italic }
.prose :is(th, td) { text-align: left; white-space: normal } .prose small { white-space: nowrap }
.effects td[style] { color: #000 }
.effects :is(td, thead th + th) { text-align: center; width: 6.5rem; height: 2.3rem; border: 1px solid #fff }
th button { font: inherit; color: inherit; text-align: inherit; background: none; border: 0; padding: 0;
  cursor: pointer }
[aria-sort=ascending] button::before { content: "\\25B2\\A0" }
[aria-sort=descending] button::before { content: "\\25BC\\A0" }

.panels { display: flex; flex-wrap: wrap; gap: 1rem 0; max-width: 704px }
.gallery { display: grid; grid-template-columns: repeat(auto-fill, minmax(17rem, 1fr)); gap: 1.25rem }
figure { margin: 0; font-size: 13px } figure small { color: #555 }
.photo { position: relative; margin: 4px 4px 8px } .photo img { display: block; width: 100% }
.photo span { position: absolute }
.gold { outline: 2px solid #ffd000; box-shadow: 0 0 0 3px #0008 }
.predicted::before, .predicted::after { content: ""; position: absolute; inset: 0; outline-offset: 2px }
.predicted::before { outline: 2px solid #fff } .predicted::after { outline: 2px dashed #0060ff }
.close-up { float: right; width: 7rem; margin-left: .5rem }

@media screen { .sortable button:has(small) { min-width: 4.4rem } }
@media screen and (max-width: 40rem) {
  dl { display: block } dd { margin-bottom: .5rem } th, td { padding: .25rem .3rem }
}
@media print {
  body { font-size: 12px; margin: 0; padding: 0 } dl, figure { font-size: 11px } nav { display: none }
  .scroll { overflow: visible; max-height: none } thead tr, th:first-child { position: static }
  table { font-size: 10px } small { font-size: .9em } th, td { padding: .1rem .25rem }
  .sortable table { font-size: 8px } .sortable :is(th, td) { padding: .1rem .15rem }
  .effects :is(td, thead th + th) { height: 1.7rem }
  th button { display: contents }  /* a button would be blank in the heading that each sheet repeats */
  details::details-content { content-visibility: visible }
  h2, h3, h3 + p, summary { break-after: avoid } tr, figure, .effects { break-inside: avoid }
  .gallery { grid-template-columns: repeat(3, 1fr) } .close-up { width: 5rem }
}
"""

SCRIPT = """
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
    heading.closest(".scroll").scrollTop = 0;
  });
}
"""
