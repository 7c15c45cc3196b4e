// The timeline's lanes: reading them from the data, and painting them. Its times are picoseconds, like all others.

const ROW_HEIGHT = 18;
const LANE_TITLE_HEIGHT = 19;
const LANE_PADDING = 5;
const AXIS_HEIGHT = 22;
const LEAST_LABELLED_PIXELS = 26;
const LEAST_CAUSE_CHARACTERS = 6;

// The lanes of all processes from top to bottom. A lane has rows, and a row has its marks in the order of time.
function readLanes() {
  const lanes = [];
  let top = 0;
  for (const process of data.timeline) {
    const own = process.tracks.map((track) => ({ title: text(track.name), isDevice: track.isDevice, rows: [] }));
    process.tracks.forEach((track, place) => {
      const lane = own[place];
      const add = (row, mark) => (lane.rows[row] ??= []).push({ ...mark, lane, row });
      for (const [start, length, row, kind, name, count = 1, extra, launcher, delay] of track.marks) {
        const launch = launcher == null ? null : { lane: own[launcher], at: 1000 * (start - delay) };
        const span = { start: 1000 * start, end: 1000 * (start + length) };
        add(row, { ...span, kind, name: text(name), count, busy: count > 1 ? 1000 * extra : null, program: count > 1 ? null : extra, launch });
      }
      const gapRow = lane.rows.length;
      for (const [start, length, kind, name] of track.gaps) {
        add(gapRow, { start: 1000 * start, end: 1000 * (start + length), kind, name: text(name), count: 1, isGap: true });
      }
      lane.rows = Array.from(lane.rows, (row) => row ?? []);
      if (!lane.rows.length) return;
      lane.title += data.timeline.length > 1 ? ` on ${text(process.host)}` : "";
      lane.top = top;
      top += LANE_TITLE_HEIGHT + lane.rows.length * ROW_HEIGHT + LANE_PADDING;
      lane.bottom = top;
      lanes.push(lane);
    });
  }
  return lanes;
}

const rowTop = (lane, row) => lane.top + LANE_TITLE_HEIGHT + row * ROW_HEIGHT;

// The longest label that fits. A stack loses its files, then its outer calls, and then the end of its innermost one.
function markLabel(mark, pixels) {
  const room = Math.floor(pixels / PIXELS_PER_CHARACTER);
  const fitting = (labels) => labels.find((label) => label.length <= room);
  if (mark.count > 1) return fitting([`${mark.count} merged`, `${mark.count}×`]) ?? "";
  const functions = mark.name.split(" > ").map((frame) => frame.replace(/ \([^()]+\)$/, ""));
  const innermost = functions.at(-1);
  const labels = [mark.name, functions.join(" > "), innermost];
  const whole = fitting(mark.isGap ? [...labels.map((label) => `idle: ${label}`), innermost] : labels);
  if (whole) return whole;
  if (mark.isGap && room < LEAST_CAUSE_CHARACTERS) return "idle";
  // A number at the end tells ops apart.
  return /\d$/.test(innermost) ? fitName(innermost, pixels) : `${innermost.slice(0, room - 1)}…`;
}

// Paints what is within `view`, which has the times `start` and `end` and the pixels `scroll`, `width` and `height`.
function paintLanes(canvas, lanes, view, { selected, matches }) {
  const pen = canvas.getContext("2d");
  const style = getComputedStyle(canvas);
  const color = (name) => style.getPropertyValue(`--${name}`);
  const fills = data.classes.map(color);
  const [ink, faint, rule, paper] = ["ink", "faint", "rule", "paper"].map(color);
  const xOf = (at) => ((at - view.start) / (view.end - view.start)) * view.width;
  const yOf = (y) => AXIS_HEIGHT + y - view.scroll;
  const instants = ticks(Math.max(view.start, 0), view.end, view.width / PIXELS_PER_LABEL);
  // Far into a run, three digits do not tell near instants apart.
  const areDistinct = new Set(instants.map(timeWords)).size === instants.length && view.end < 10 * (view.end - view.start);
  const axisWords = (at, nth) => (areDistinct ? timeWords(at) : nth ? `+${timeWords(at - instants[0])}` : instantWords(at));

  function paintMark(mark, x, width, y) {
    // A merged mark is as high as its ops fill it.
    const filled = mark.busy == null ? 1 : Math.min(Math.max(mark.busy / (mark.end - mark.start), 0.2), 1);
    const height = (ROW_HEIGHT - 2) * filled;
    pen.globalAlpha = (matches && !matches.has(mark) ? 0.2 : 1) * (mark.isGap ? 0.35 : 1);
    pen.fillStyle = fills[mark.kind];
    pen.fillRect(x, y + ROW_HEIGHT - 2 - height, width > 3 && mark.count === 1 ? width - 1 : width, height);
    if (width < LEAST_LABELLED_PIXELS || filled < 1) return;
    pen.globalAlpha /= mark.isGap ? 0.35 : 1;
    pen.fillStyle = mark.isGap ? ink : "#10161d";
    pen.fillText(markLabel(mark, width - 6), x + 3, y + 12, width - 5);
  }

  function paintRow(marks, y) {
    // Of the marks that share a pixel, a match of the search gets it, and else the one that is busy longest.
    const claim = (mark) => (matches?.has(mark) ? Infinity : (mark.busy ?? mark.end - mark.start));
    const byPixel = new Map();
    const wide = [];
    for (const mark of marks) {
      if (mark.start > view.end) break;
      if (mark.end < view.start) continue;
      const x = Math.max(xOf(mark.start), 0);
      const width = Math.min(xOf(mark.end), view.width) - x;
      const pixel = Math.floor(x);
      if (width >= 1) wide.push([mark, x, width]);
      else if (!byPixel.has(pixel) || claim(byPixel.get(pixel)) < claim(mark)) byPixel.set(pixel, mark);
    }
    // A wide mark hides the thin ones at its ends, unless they match.
    const paintThin = (areMatches) => {
      for (const [pixel, mark] of byPixel) if (Boolean(matches?.has(mark)) === areMatches) paintMark(mark, pixel, 1, y);
    };
    paintThin(false);
    for (const [mark, x, width] of wide) paintMark(mark, x, width, y);
    paintThin(true);
    pen.globalAlpha = 1;
  }

  function paintLaunch(mark) {
    if (mark.launch.lane.top == null) return;
    const rows = mark.launch.lane.rows;
    const row = Math.max(rows.findLastIndex((marks) => marks.some((call) => call.start <= mark.launch.at && mark.launch.at <= call.end + 1000)), 0);
    const from = [xOf(mark.launch.at), yOf(rowTop(mark.launch.lane, row)) + ROW_HEIGHT / 2];
    pen.beginPath();
    pen.arc(...from, 2.5, 0, 2 * Math.PI);
    pen.moveTo(...from);
    pen.lineTo(xOf(mark.start), yOf(rowTop(mark.lane, mark.row)) + ROW_HEIGHT - 2);
    pen.stroke();
  }

  pen.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, 0, 0);
  pen.clearRect(0, 0, view.width, view.height);
  pen.font = "11px system-ui, sans-serif";
  pen.fillStyle = rule;
  for (const at of instants) pen.fillRect(xOf(at), 0, 1, view.height);
  for (const lane of lanes.filter((one) => yOf(one.bottom) > 0 && yOf(one.top) < view.height)) {
    pen.fillStyle = rule;
    pen.fillRect(0, yOf(lane.top), view.width, 1);
    pen.fillStyle = lane.isDevice ? ink : faint;
    pen.fillText(fitName(lane.title, view.width - 8), 3, yOf(lane.top) + 14);
    lane.rows.forEach((marks, row) => paintRow(marks, yOf(rowTop(lane, row))));
  }
  if (selected) {
    const x = Math.max(xOf(selected.start), -2);
    const width = Math.max(Math.min(xOf(selected.end), view.width + 2) - x, 2);
    pen.strokeStyle = ink;
    pen.lineWidth = 1.5;
    pen.strokeRect(x, yOf(rowTop(selected.lane, selected.row)), width, ROW_HEIGHT - 2);
    if (selected.launch) paintLaunch(selected);
  }
  pen.fillStyle = paper;
  pen.fillRect(0, 0, view.width, AXIS_HEIGHT);
  pen.fillStyle = faint;
  instants.forEach((at, nth) => pen.fillText(axisWords(at, nth), xOf(at) + 3, 14));
}
