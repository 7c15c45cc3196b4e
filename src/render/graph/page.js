const svg = document.querySelector("svg");
const view = svg.viewBox.baseVal;
const whole = { x: view.x, y: view.y, width: view.width, height: view.height };
const search = document.getElementById("search");
const count = document.getElementById("count");
const nodes = [...svg.querySelectorAll(".node")].map((element) => ({
  element,
  text: (element.textContent + " " + element.querySelector("a")?.getAttribute("xlink:title")).toLowerCase(),
}));
let matches = [];
let current = -1;

const inDrawing = (x, y) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM().inverse());

svg.addEventListener("wheel", (event) => {
  event.preventDefault();
  const at = inDrawing(event.clientX, event.clientY);
  const scale = Math.exp(Math.max(-0.5, Math.min(0.5, event.deltaY / 400)));
  Object.assign(view, {
    x: at.x + (view.x - at.x) * scale,
    y: at.y + (view.y - at.y) * scale,
    width: view.width * scale,
    height: view.height * scale,
  });
}, { passive: false });

svg.addEventListener("pointerdown", (down) => {
  const held = inDrawing(down.clientX, down.clientY);
  svg.setPointerCapture(down.pointerId);
  svg.onpointermove = (move) => {
    const at = inDrawing(move.clientX, move.clientY);
    view.x += held.x - at.x;
    view.y += held.y - at.y;
  };
});
svg.addEventListener("lostpointercapture", () => (svg.onpointermove = null));

document.getElementById("fit").addEventListener("click", () => Object.assign(view, whole));

function showNextMatch() {
  svg.querySelector(".current")?.classList.remove("current");
  current = matches.length ? (current + 1) % matches.length : -1;
  count.textContent = !search.value ? "" : matches.length ? `${current + 1} of ${matches.length}` : "no match";
  if (current < 0) return;
  const { element } = matches[current];
  element.classList.add("current");
  const box = element.getBoundingClientRect();
  const centre = inDrawing(box.x + box.width / 2, box.y + box.height / 2);
  const { width, height } = svg.getBoundingClientRect();
  Object.assign(view, { x: centre.x - width / 2, y: centre.y - height / 2, width, height });
}

search.addEventListener("input", () => {
  const wanted = search.value.trim().toLowerCase();
  matches = wanted ? nodes.filter((node) => node.text.includes(wanted)) : [];
  nodes.forEach((node) => node.element.classList.remove("match"));
  matches.forEach((node) => node.element.classList.add("match"));
  svg.classList.toggle("searching", Boolean(wanted));
  current = -1;
  showNextMatch();
});
search.addEventListener("keydown", (event) => event.key === "Enter" && showNextMatch());
