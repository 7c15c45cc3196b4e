// A bar for each step with the gap after it. Choosing one opens it in the timeline.

const MOST_BAR_PIXELS = 220;

whenPresent("step-chart", (place) => {
  const { bars, perBar, areNumbered } = data.steps;
  const totalOf = (bar) => bar.parts.reduce((sum, time) => sum + time, 0);
  // A warm-up can take a hundred times as long as a step, so it does not set the scale.
  const warm = bars.filter((bar) => bar.remark !== "warm-up");
  const usual = warm.length ? warm : bars;
  const top = Math.max(...usual.map(totalOf), 1);
  const words = readout();
  let current = bars.indexOf(usual.reduce((slowest, bar) => (totalOf(bar) > totalOf(slowest) ? bar : slowest)));

  function choose(nth) {
    const bar = bars[nth];
    current = nth;
    place.querySelectorAll(".bar").forEach((node, own) => node.classList.toggle("current", own === nth));
    const parts = bar.parts.map((time, kind) => time > 0 && `${classWords(kind)} ${timeWords(time)}`).filter(Boolean);
    const gap = totalOf(bar) - bar.duration;
    const remark = bar.remark ? ` (${bar.remark})` : "";
    words.textContent = `${text(bar.name)}${remark}: ${timeWords(bar.duration)}${gap > 0 ? ` and a gap of ${timeWords(gap)}` : ""}. Of that, ${parts.join(", ")}.`;
  }

  function open(nth) {
    choose(nth);
    timeline?.open(bars[nth].start, bars[nth].start + totalOf(bars[nth]), false);
  }

  function draw({ width, height }) {
    const pitch = Math.min(width / bars.length, MOST_BAR_PIXELS);
    const yOf = (time) => height * Math.max(1 - time / top, 0);
    const column = (bar, nth) => {
      let below = 0;
      const part = (time, kind) => {
        below += time;
        return time > 0 && shape("rect", { x: (nth + 0.1) * pitch, width: 0.8 * pitch, y: yOf(below), height: (height * time) / top, fill: classColor(kind) });
      };
      const classes = ["bar", nth === current && "current", bar.isLeftOut && "left-out"].filter(Boolean).join(" ");
      const target = shape("rect", { class: "target", x: nth * pitch, width: pitch, height });
      return shape("g", { class: classes, onpointerenter: () => choose(nth), onclick: () => open(nth) }, target, bar.parts.map(part));
    };
    const every = Math.ceil(PIXELS_PER_LABEL / 2 / pitch);
    return {
      marks: bars.map(column),
      xAxis: { title: areNumbered ? "Step number" : "Index of the step", ticks: bars.flatMap((bar, nth) => (nth % every ? [] : [[(nth + 0.5) * pitch, bar.label]])) },
      yAxis: { title: "Step and gap", ticks: ticks(0, top, 5).map((time) => [yOf(time), timeWords(time)]) },
    };
  }

  const onkeydown = onKeys({ ...steppingKeys(bars.length, () => current, choose), Enter: () => open(current) });
  plot(place, { height: 240, label: "Steps. The arrows choose one, and Enter opens it", onkeydown }, draw);
  const kinds = data.classes.map((_, kind) => kind).filter((kind) => bars.some((bar) => bar.parts[kind] > 0));
  const grouping = perBar > 1 ? ` Each bar is the slowest of ${perBar} steps; xprof step-events lists all.` : "";
  place.append(legend(kinds.map((kind) => [classColor(kind), classWords(kind)])), words, aside(`Click a step to open it in the timeline.${grouping}`));
  choose(current);
});
