// Gradio runs this once, with the component's `element` and a `trigger` that sends an event to teaching_panel.py.
element.addEventListener("click", (event) => {
  const ticket = event.target.dataset.ticket;
  if (ticket) trigger("undo_change", { ticket });
});
