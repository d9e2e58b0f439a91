// Gradio runs this once, with the component's `element` and a `trigger` that sends an event to teaching_panel.py.
const SHORTEST_DRAG = 6; // In pixels. Anything less, across or down, is a click.

let drag = null;

function about(target) {
  return { word: target.closest("[data-word]").dataset.word, photo: target.closest("[data-photo]")?.dataset.photo };
}

// The pointer's place, from 0 to 1 of the photo's width and height.
function placeIn(frame, event) {
  const box = frame.getBoundingClientRect();
  const inside = (share) => Math.min(1, Math.max(0, share));
  return [inside((event.clientX - box.left) / box.width), inside((event.clientY - box.top) / box.height)];
}

function draggedBox(event) {
  const [x0, y0] = drag.start;
  const [x1, y1] = placeIn(drag.frame, event);
  return [Math.min(x0, x1), Math.min(y0, y1), Math.max(x0, x1), Math.max(y0, y1)];
}

function endDrag() {
  drag?.outline.remove();
  drag = null;
}

element.addEventListener("click", (event) => {
  if (event.target.matches(".forget")) trigger("forget", about(event.target));
  if (event.target.matches(".remove")) trigger("remove_photo", about(event.target));
});

element.addEventListener("pointerdown", (event) => {
  const frame = event.target.closest(".frame");
  if (!frame || event.button !== 0) return;
  endDrag();
  frame.setPointerCapture(event.pointerId);
  drag = { frame, start: placeIn(frame, event), outline: document.createElement("span") };
  drag.outline.className = "dragged";
});

element.addEventListener("pointermove", (event) => {
  if (!drag) return;
  const [left, top, right, bottom] = draggedBox(event);
  drag.outline.style.inset = [top, 1 - right, 1 - bottom, left].map((share) => `${100 * share}%`).join(" ");
  drag.frame.append(drag.outline);
});

element.addEventListener("pointerup", (event) => {
  if (!drag) return;
  const box = draggedBox(event);
  const width = (box[2] - box[0]) * drag.frame.clientWidth;
  const height = (box[3] - box[1]) * drag.frame.clientHeight;
  const place = Math.min(width, height) < SHORTEST_DRAG ? drag.start : box;
  trigger("mark", { ...about(drag.frame), place });
  endDrag();
});

// On a phone, a finger that moves up or down scrolls the page instead.
element.addEventListener("pointercancel", endDrag);
