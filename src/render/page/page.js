function sortBy(title) {
  const body = title.closest("table").tBodies[0];
  const isNumber = title.classList.contains("n");
  const order = title.getAttribute("aria-sort");
  const falls = order ? order === "ascending" : isNumber;
  for (const other of title.parentNode.cells) other.removeAttribute("aria-sort");
  title.setAttribute("aria-sort", falls ? "descending" : "ascending");
  const cell = (row) => row.cells[title.cellIndex];
  const number = (row) => Number(cell(row).dataset.value ?? -1);
  const compare = (a, b) => (isNumber ? number(a) - number(b) : cell(a).textContent.localeCompare(cell(b).textContent));
  body.append(...[...body.rows].sort((a, b) => (falls ? compare(b, a) : compare(a, b))));
}

for (const title of document.querySelectorAll("th")) {
  title.addEventListener("click", () => sortBy(title));
  title.addEventListener("keydown", (event) => event.key === "Enter" && sortBy(title));
}

for (const cell of document.querySelectorAll("td:not(.n)")) cell.title = cell.textContent;

for (const flame of document.querySelectorAll(".flame")) {
  let zoomed = null;
  flame.addEventListener("click", ({ target }) => {
    zoomed = target === zoomed || target === flame ? null : target;
    flame.style.setProperty("--from", zoomed?.style.getPropertyValue("--x") ?? 0);
    flame.style.setProperty("--span", zoomed?.style.getPropertyValue("--w") ?? 1);
  });
}
