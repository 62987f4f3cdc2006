// One chart for each metric of the job, with a line for each rank that prints it.

import { Chart, LOGARITHMIC, WHOLE_STEPS, axis, colour, valueAxis } from "./chart.js";
import { count, element, number } from "./dom.js";
import { get, repeat } from "./fetching.js";

// uPlot wants one x for all lines. Its own join keeps one value for each x, and would drop a repeated step's spike.
function aligned(curves, key) {
  const points = curves.flatMap((curve, line) => curve[key].map((x, at) => ({ x, line, value: curve.values[at] })));
  const xs = [];
  const columns = curves.map(() => []);
  for (const { x, line, value } of points.sort((one, other) => one.x - other.x)) {
    if (xs.at(-1) !== x || columns[line][xs.length - 1] !== undefined) xs.push(x);
    columns[line][xs.length - 1] = value;
  }
  return [xs, ...columns.map((column) => Array.from(xs, (_, at) => column[at]))];
}

export class MetricChart {
  // A machine's chart is over minutes, not steps, and starts at zero.
  constructor(name, parent, isOfMachine = false) {
    this.isOfMachine = isOfMachine;
    this.chart = new Chart(name, (index) => this.describe(index));
    parent.append(this.chart.figure);
  }

  show({ curves, last }, logScale) {
    this.last = last;
    this.curves = curves;
    this.byStep = curves.every((curve) => curve.steps);
    this.data = aligned(curves, this.byStep ? "steps" : "numbers");
    // One value is no curve: its caption says it all.
    this.chart.figure.classList.toggle("single", this.data[0].length === 1);
    const values = curves.flatMap((curve) => curve.values).filter((value) => value !== null);
    const logarithmic = logScale && values.length > 0 && values.every((value) => value > 0);
    const lines = curves.map((_, line) => {
      const stroke = () => colour(`line-${line}`);
      // A value with a gap on each side has no line to show it.
      const lonely = (plot, series, show) => (show ? null : isolated(plot.data[series]));
      return { stroke, width: 1.5, points: { size: 4, space: 24, fill: stroke, filter: lonely } };
    });
    const options = {
      scales: { x: { time: false }, y: { distr: logarithmic ? LOGARITHMIC : 1, ...(this.isOfMachine && { range: (_, __, most) => [0, 1.05 * most || 1] }) } },
      axes: [axis({ size: 24, ...(!this.isOfMachine && { incrs: WHOLE_STEPS }), grid: { show: false } }), valueAxis()],
      series: [{}, ...lines],
      cursor: { y: false },
      padding: [8, 16, 0, 0],
    };
    this.chart.draw(JSON.stringify([curves.length, logarithmic, this.byStep]), options, this.data);
  }

  describe(index) {
    const [xs, ...columns] = this.data;
    const several = this.curves.length > 1;
    const spelt = (value) => (value === null ? "not a number" : number(value));
    const parts = this.curves.flatMap((curve, line) => {
      const value = index === null ? curve.values.at(-1) : columns[line][index];
      if (value === undefined || (index === null && !several)) return [];
      return element("span", { className: several ? `key line-${line}` : "value" }, several ? `${curve.label} ${spelt(value)}` : spelt(value));
    });
    // The headline is the value that the task's result has, or would have now.
    if (index === null && !(several && this.isOfMachine)) parts.unshift(element("span", { className: "value" }, this.last === undefined ? "no final value" : spelt(this.last)));
    const gaps = this.curves.reduce((sum, curve) => sum + curve.gaps, 0);
    const place = `${this.byStep ? `at ${this.isOfMachine ? "minute" : "step"}` : "at reading"} ${number(xs.at(index ?? -1))}`;
    if (this.byStep || xs.length > 1) parts.push(element("span", {}, place));
    if (gaps) parts.push(element("span", { className: "warning" }, `${count(gaps, "value")} NaN or infinite`));
    return parts.flatMap((part) => [part, " "]);
  }
}

function isolated(column) {
  const own = [...column.keys()].filter((at) => column[at] !== undefined);
  return own.filter((at, place) => column[at] !== null && column[own[place - 1]] == null && column[own[place + 1]] == null);
}

export function followCurves(section) {
  const logScale = section.querySelector("[name=log-scale]");
  const note = section.querySelector(".note");
  const charts = new Map();
  let metrics = [];
  let last;

  function draw() {
    for (const { name, ...metric } of metrics) {
      if (!charts.has(name)) charts.set(name, new MetricChart(name, section.querySelector(".charts")));
      charts.get(name).show(metric, logScale.checked);
    }
  }
  logScale.addEventListener("change", draw);

  repeat(async () => {
    const text = await (await get(section.dataset.source)).text();
    const answer = JSON.parse(text);
    if (text !== last) {
      last = text;
      // The loss comes first.
      metrics = answer.metrics.toSorted((one, other) => /loss/i.test(other.name) - /loss/i.test(one.name));
      draw();
    }
    const thinned = metrics.some(({ curves }) => curves.some((curve) => curve.values.length < curve.count));
    section.querySelector(".empty").hidden = metrics.length > 0 || answer.more;
    logScale.parentElement.hidden = metrics.length === 0;
    note.textContent = [
      answer.more && `Reading the log: ${count(answer.lines, "line")} so far.`,
      !answer.more && thinned && `From ${count(answer.lines, "line")}, thinned to each stretch's lowest and highest value.`,
      answer.left_out && "There are more metrics or ranks than are drawn.",
      answer.too_slow?.length && `These metric_definitions took too long, and were given up: ${answer.too_slow.join(", ")}. Simplify their regexes.`,
    ].filter(Boolean).join(" ");
    return answer.more;
  }, (trouble) => (note.textContent = trouble));
}
