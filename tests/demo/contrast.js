// Each visible text and placeholder, with its contrast as WCAG defines it.
const pen = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
function luminance(layers) {
  for (const colour of ["white", ...layers]) {
    pen.fillStyle = colour;
    pen.fillRect(0, 0, 1, 1);
  }
  const linear = (byte) => (byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
  const [red, green, blue] = [...pen.getImageData(0, 0, 1, 1).data].map(linear);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}
const found = [];
for (const element of document.querySelectorAll("body *")) {
  if (!element.checkVisibility({ opacityProperty: true, visibilityProperty: true })) continue;
  if (element.type === "radio") continue; // Its value is not shown.
  const own = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE).map((node) => node.data);
  const grounds = [];
  for (let at = element; at; at = at.parentElement) grounds.unshift(getComputedStyle(at).backgroundColor);
  for (const [text, part] of [[own.join("").trim() || element.value, null], [element.placeholder, "::placeholder"]]) {
    if (!text) continue;
    const pair = [luminance(grounds), luminance([...grounds, getComputedStyle(element, part).color])];
    found.push([text, (Math.max(...pair) + 0.05) / (Math.min(...pair) + 0.05)]);
  }
}
return found;
