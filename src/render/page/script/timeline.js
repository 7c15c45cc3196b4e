// The timeline: zooming, panning, searching and choosing, by mouse, touch and keys.

const ZOOM_STEP = 1.5;
const PAN_STEP = 0.2;
const LEAST_VIEW = 1000;
// A pointer that has moved less than this was a click, which reaches this far for a thin mark.
const DRAG_PIXELS = 5;
const REACH_PIXELS = 4;
const MOST_TIMELINE_PIXELS = 560;
// Work that takes less of the capture than this is a sliver, so the timeline opens on it.
const SLIVER_SHARE = 0.05;

const hullOf = (spans) => ({
  start: spans.reduce((least, span) => Math.min(least, span.start), Infinity),
  end: spans.reduce((most, span) => Math.max(most, span.end), -Infinity),
});

const timeline = whenPresent("timeline", (place) => {
  const lanes = readLanes();
  const rows = lanes.flatMap((lane) => lane.rows).filter((row) => row.length);
  const marks = rows.flat();
  const whole = hullOf(marks);
  const steps = data.steps.bars.map((bar) => ({ start: bar.start, end: bar.start + bar.duration }));
  const work = hullOf([...marks.filter((mark) => mark.lane.isDevice), ...steps]);
  const isSliver = work.end > work.start && work.end - work.start < SLIVER_SHARE * (whole.end - whole.start);
  const view = { ...whole, scroll: 0, width: 1, height: 1 };
  const state = { selected: null, matches: null };
  const allPixels = AXIS_HEIGHT + lanes.at(-1).bottom;
  const canvas = element("canvas", { tabindex: 0, role: "application", "aria-label": "Timeline" });
  const sheet = element("div", { style: `height:${allPixels}px` }, canvas);
  const scroller = element("div", { class: "lanes", style: `max-height:${MOST_TIMELINE_PIXELS}px`, onscroll: paintSoon }, sheet);
  const chosen = element("div", { class: "chosen", "aria-live": "polite" });
  const grain = aside();
  const search = element("input", { type: "search", placeholder: "Search ops, calls and causes", "aria-label": "Search the timeline" });
  const found = element("span", { role: "status" });
  let isPaintDue = false;

  function paintSoon() {
    if (isPaintDue) return;
    isPaintDue = true;
    requestAnimationFrame(() => {
      isPaintDue = false;
      view.scroll = scroller.scrollTop;
      paintLanes(canvas, lanes, view, state);
    });
  }

  function resize() {
    view.width = scroller.clientWidth;
    view.height = Math.min(allPixels, MOST_TIMELINE_PIXELS);
    canvas.width = view.width * devicePixelRatio;
    canvas.height = view.height * devicePixelRatio;
    canvas.style.height = `${view.height}px`;
    paintLanes(canvas, lanes, view, state);
  }

  // What is merged in the middle of the view, and how to get every event.
  function grainWords() {
    const middle = (view.start + view.end) / 2000;
    const grainOf = (process) => process.fine.find(([start, end]) => start <= middle && middle <= end)?.[2] ?? process.coarseGrain;
    const coarsest = 1000 * Math.max(...data.timeline.map(grainOf));
    const merged = coarsest ? `Here, events under ${timeWords(coarsest)} are merged into blocks, as high as they are full. The typical and the slowest steps have a finer grain.` : "Nothing is merged here.";
    const range = [view.start, view.end].map((at) => instantWords(Math.max(at, 0))).join("..");
    return [`${merged} For all events of this view in Perfetto: `, element("code", {}, `${data.perfetto} --time ${range}`)];
  }

  function show(start, end) {
    const length = Math.min(Math.max(end - start, LEAST_VIEW), 1.04 * (whole.end - whole.start) || LEAST_VIEW);
    const slack = 0.02 * length;
    view.start = Math.max(Math.min((start + end - length) / 2, whole.end + slack - length), whole.start - slack);
    view.end = view.start + length;
    grain.replaceChildren(...grainWords());
    paintSoon();
  }

  const timeAt = (x) => view.start + (x / view.width) * (view.end - view.start);
  const zoom = (factor, at = (view.start + view.end) / 2) => show(at + (view.start - at) / factor, at + (view.end - at) / factor);
  const pan = (share) => show(view.start + share * (view.end - view.start), view.end + share * (view.end - view.start));
  const showAround = ({ start, end }, margin) => show(start - margin * (end - start), end + margin * (end - start));

  function markFacts(mark) {
    const length = timeWords(mark.end - mark.start);
    const what = mark.isGap ? `Idle for ${length}: ${mark.name}` : mark.count > 1 ? `${mark.count.toLocaleString("en")} merged events, such as ${mark.name}` : mark.name;
    return factList([
      [mark.lane.title, what],
      ["Class", classWords(mark.kind)],
      ["Time", `${length} from ${instantWords(mark.start)}${mark.busy == null ? "" : `, of which they fill ${timeWords(mark.busy)}`}`],
      ["Launched", mark.launch && `${timeWords(Math.max(mark.start - mark.launch.at, 0))} earlier, by ${mark.launch.lane.title}`],
    ]);
  }

  const opOf = (mark) => (mark && !mark.isGap && mark.count === 1 ? findOp(mark.name, mark.program) : undefined);

  function select(mark) {
    state.selected = mark;
    chosen.replaceChildren(mark ? markFacts(mark) : aside("Click a mark for its details, and for the line from its launch."));
    if (!panel.hidden) showOp(opOf(mark));
    paintSoon();
  }

  function reveal(mark) {
    select(mark);
    const length = view.end - view.start;
    if (mark.end < view.start || mark.start > view.end) show(mark.start - length / 2, mark.start + length / 2);
    const top = rowTop(mark.lane, mark.row);
    const isHidden = top < scroller.scrollTop || top + ROW_HEIGHT + AXIS_HEIGHT > scroller.scrollTop + view.height;
    if (isHidden) scroller.scrollTop = top - view.height / 2;
  }

  const distance = (mark, at) => Math.max(mark.start - at, at - mark.end, 0);
  const nearest = (row, at) => row.reduce((best, mark) => (distance(mark, at) < distance(best, at) ? mark : best));

  function markAt(x, y) {
    const top = y - AXIS_HEIGHT + scroller.scrollTop;
    const row = rows.find(([first]) => top >= rowTop(first.lane, first.row) && top < rowTop(first.lane, first.row + 1));
    const mark = row && nearest(row, timeAt(x));
    return mark && distance(mark, timeAt(x)) <= timeAt(REACH_PIXELS) - view.start ? mark : null;
  }

  // Moves the choice along its row, or to another row.
  function step(along, down) {
    const from = state.selected;
    const middle = from ? (Math.max(from.start, view.start) + Math.min(from.end, view.end)) / 2 : (view.start + view.end) / 2;
    const row = from ? rows[rows.indexOf(from.lane.rows[from.row]) + down] : rows[0];
    const mark = row && (from && along ? row[row.indexOf(from) + along] : nearest(row, middle));
    if (mark) reveal(mark);
  }

  const pointers = new Map();
  let draggedPixels = 0;
  canvas.addEventListener("pointerdown", (event) => {
    pointers.set(event.pointerId, event.offsetX);
    draggedPixels = 0;
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    const lastX = pointers.get(event.pointerId);
    if (lastX == null) return;
    const otherX = [...pointers].find(([id]) => id !== event.pointerId)?.[1];
    draggedPixels += Math.abs(event.offsetX - lastX);
    if (otherX == null) pan((lastX - event.offsetX) / view.width);
    else zoom(Math.max(Math.abs(event.offsetX - otherX), 1) / Math.max(Math.abs(lastX - otherX), 1), timeAt(otherX));
    pointers.set(event.pointerId, event.offsetX);
  });
  canvas.addEventListener("lostpointercapture", (event) => pointers.delete(event.pointerId));
  canvas.addEventListener("click", (event) => {
    if (draggedPixels >= DRAG_PIXELS) return;
    select(markAt(event.offsetX, event.offsetY));
    showOp(opOf(state.selected));
  });
  canvas.addEventListener("dblclick", () => state.selected && showAround(state.selected, 0.1));
  canvas.addEventListener("wheel", (event) => {
    const isSideways = Math.abs(event.deltaX) > Math.abs(event.deltaY);
    // A plain wheel scrolls the lanes and the page, as it does everywhere.
    if (!event.ctrlKey && !event.metaKey && !isSideways) return;
    event.preventDefault();
    if (isSideways) pan(event.deltaX / view.width);
    else zoom(Math.exp(Math.max(-0.5, Math.min(0.5, -event.deltaY / 200))), timeAt(event.offsetX));
  }, { passive: false });
  const zoomIn = () => zoom(ZOOM_STEP);
  const zoomOut = () => zoom(1 / ZOOM_STEP);
  canvas.addEventListener("keydown", onKeys({
    w: zoomIn, "+": zoomIn, "=": zoomIn, s: zoomOut, "-": zoomOut,
    a: () => pan(-PAN_STEP),
    d: () => pan(PAN_STEP),
    f: () => state.selected && showAround(state.selected, 0.1),
    ArrowLeft: () => step(-1, 0),
    ArrowRight: () => step(1, 0),
    ArrowUp: () => step(0, -1),
    ArrowDown: () => step(0, 1),
    Enter: () => showOp(opOf(state.selected)),
  }));

  let matches = [];
  function showMatch(place) {
    const time = matches.reduce((sum, mark) => sum + mark.end - mark.start, 0);
    found.textContent = !state.matches ? "" : matches.length ? `${place + 1} of ${matches.length.toLocaleString("en")}, ${timeWords(time)} in all` : "no match outside merged blocks";
    if (!matches.length) return paintSoon();
    const mark = matches[place];
    if (mark.end - mark.start < timeAt(REACH_PIXELS) - view.start) showAround(mark, 10);
    reveal(mark);
  }

  function restartSearch() {
    const wanted = search.value.trim().replace(/^%/, "").toLowerCase();
    const partial = wanted ? marks.filter((mark) => mark.count === 1 && mark.name.toLowerCase().includes(wanted)) : [];
    const exact = partial.filter((mark) => mark.name.toLowerCase() === wanted);
    matches = (exact.length ? exact : partial).sort((a, b) => a.start - b.start);
    state.matches = wanted ? new Set(matches) : null;
    showMatch(Math.max(matches.findIndex((mark) => mark.end >= view.start), 0));
  }
  search.addEventListener("input", restartSearch);
  search.addEventListener("keydown", onKeys({ Enter: () => showMatch((matches.indexOf(state.selected) + 1) % matches.length) }));

  const leftOut = data.timeline.filter((process) => process.leftOut).map((process) => `${process.leftOut} of ${text(process.host)}`);
  if (data.hosts > data.timeline.length) leftOut.push(`${counted(data.hosts - data.timeline.length, "more host")}`);
  const kinds = [...new Set(marks.map((mark) => mark.kind))].sort((a, b) => a - b);
  const buttons = [button("+", zoomIn, { "aria-label": "Zoom in" }), button("−", zoomOut, { "aria-label": "Zoom out" }), button("Whole run", () => showAround(whole, 0.02))];
  fill(place, {}, [
    element("div", { class: "tools" }, buttons, search, found),
    scroller,
    legend(kinds.map((kind) => [classColor(kind), classWords(kind)])),
    chosen,
    grain,
    aside(`Drag to pan, and pinch or hold Ctrl and scroll to zoom. The keys W, A, S and D do the same, the arrows choose, F fits the choice, and Enter opens its op. Stacks are cut at ${data.mostDepth} calls.`),
    leftOut.length > 0 && aside(`There is no lane for ${leftOut.join(", ")}. --host and --device choose what a page has.`),
  ]);
  select(null);
  showAround(isSliver ? work : whole, isSliver ? 0.1 : 0.02);
  new ResizeObserver(resize).observe(scroller);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", paintSoon);

  const scrollTo = () => place.closest("section").scrollIntoView();
  return {
    view,
    // Shows a stretch of time, and chooses the gap that has most of it if asked.
    open(start, end, choosesGap) {
      const gaps = marks.filter((mark) => choosesGap && mark.isGap && distance(mark, (start + end) / 2) === 0);
      showAround(gaps[0] ?? { start, end }, choosesGap ? 0.25 : 0.02);
      if (gaps.length) reveal(gaps[0]);
      scrollTo();
      canvas.focus({ preventScroll: true });
    },
    find(name) {
      search.value = name;
      restartSearch();
      scrollTo();
    },
  };
});
