// Blanks stay last, whichever way the table is sorted.
function compare(a, b, sign) {
  if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent;
  if (a.dataset.value) return sign * (a.dataset.value - b.dataset.value || 0);
  return sign * a.firstChild.textContent.localeCompare(b.firstChild.textContent);
}

function sortBy(heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.ariaSort = sign > 0 ? "ascending" : "descending";

  const body = heading.closest("table").tBodies[0];
  const column = heading.cellIndex;
  body.append(...[...body.rows].sort((a, b) => compare(a.cells[column], b.cells[column], sign)));
  heading.closest(".scroll").scrollTop = 0;
}

// A table that is wider than the screen says how many columns are out of sight.
function describeHiddenColumns(frame) {
  const headings = [...frame.querySelectorAll("thead th")];
  const edge = frame.getBoundingClientRect().left + frame.clientWidth;
  const hidden = headings.filter((heading) => heading.getBoundingClientRect().right > edge + 1).length;
  const hint = frame.previousElementSibling;
  hint.hidden = frame.scrollWidth <= frame.clientWidth;
  hint.textContent = hidden
    ? `Scroll sideways for ${hidden} more column${hidden > 1 ? "s" : ""} →`
    : "← Scroll back for the first columns";
}

// The first column and the headings stay in place, so what has the focus must be moved out from under them.
function keepInSight(frame, focused) {
  const cell = focused.closest("th, td");
  if (!cell || !focused.matches(":focus-visible")) return;
  const corner = frame.querySelector("thead th").getBoundingClientRect();
  const box = cell.getBoundingClientRect();
  const edge = frame.getBoundingClientRect().left + frame.clientWidth;
  if (cell.cellIndex > 0) frame.scrollLeft += Math.min(box.left - corner.right, Math.max(0, box.right - edge));
  if (cell.closest("tbody")) frame.scrollTop += Math.min(0, box.top - corner.bottom);
}

for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}

for (const frame of document.querySelectorAll(".scroll")) {
  describeHiddenColumns(frame);
  new ResizeObserver(() => describeHiddenColumns(frame)).observe(frame);
  frame.addEventListener("scroll", () => describeHiddenColumns(frame));
  frame.addEventListener("focusin", (event) => keepInSight(frame, event.target));
}
