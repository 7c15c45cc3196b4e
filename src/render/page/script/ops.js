// The op table, with a search that totals its matches.

const OP_ROWS_AT_ONCE = 100;
const MOST_SHAPE_CHARACTERS = 28;
const MOST_CELL_CHARACTERS = 100;

whenPresent("op-table", (place) => {
  const search = element("input", { type: "search", placeholder: "Search names, scopes, shapes and sources", "aria-label": "Search the ops", oninput: restart });
  const total = element("p", { class: "readout", role: "status" });
  const head = element("tr");
  const body = element("tbody");
  const more = button("Show more", () => showRows(body.rows.length + OP_ROWS_AT_ONCE));
  let side;
  let sorted;
  let matches;

  function chooseSide(chosen) {
    side = opSides[chosen];
    sorted = side.ops;
    head.replaceChildren(...side.columns.map(columnTitle));
    restart();
  }

  const columnClass = (column) => (side.columns[column].isNumber ? "n" : column === side.nameColumn && "name");

  function columnTitle({ title, isNumber }, column) {
    const node = element("th", { class: columnClass(column), "aria-sort": title === "Self" && "descending" }, title);
    makePressable(node, () => {
      const keyOf = ({ cells }) => (isNumber ? cells[column][1] : cellWords(cells[column]));
      sorted = sortRows(side.ops, keyOf, isNumber, turnOrder(node));
      restart();
    });
    return node;
  }

  function restart() {
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean).map((word) => word.replace(/^%/, ""));
    const searched = (op) => (op.words ??= [...op.cells.filter((cell) => !Array.isArray(cell)), ...op.facts.filter((_, place) => place % 2)].map(text).join("\n").toLowerCase());
    matches = sorted.filter((op) => words.every((word) => searched(op).includes(word)));
    const time = matches.reduce((sum, op) => sum + op.selfTime, 0);
    const rest = side.leftOut ? ` The page has no room for ${counted(side.leftOut, "quicker op")} with ${percentWords(side.leftOutTime / side.whole)} of the time; xprof op-stats --top all lists them.` : "";
    total.textContent = `${counted(matches.length, "op")}: ${timeWords(time)}, ${percentWords(time / side.whole || 0)} of the ${side.side} ops' self time.${rest}`;
    body.replaceChildren();
    showRows(OP_ROWS_AT_ONCE);
  }

  function showRows(count) {
    body.append(...matches.slice(body.rows.length, count).map(opRow));
    more.hidden = body.rows.length === matches.length;
  }

  function opRow(op) {
    const cell = (value, column) => {
      const { title, hasBar } = side.columns[column];
      // The details have all of a long shape.
      const words = fitName(cellWords(value), PIXELS_PER_CHARACTER * (title === "Shape" ? MOST_SHAPE_CHARACTERS : MOST_CELL_CHARACTERS));
      return element("td", { class: columnClass(column), style: hasBar && `--bar:${100 * value[1]}%` }, words);
    };
    const row = element("tr", {}, op.cells.map(cell));
    makePressable(row, () => showOp(op));
    return row;
  }

  const labels = opSides.map((one) => `${one.side === "device" ? "Device" : "Host"} (${(one.ops.length + one.leftOut).toLocaleString("en")})`);
  const table = element("table", { class: "ops" }, element("thead", {}, head), body);
  place.append(element("div", { class: "tools" }, tabs(labels, chooseSide), search), total, element("div", { class: "scroll" }, table, more));
  chooseSide(0);
});
