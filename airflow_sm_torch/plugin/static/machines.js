// What one node's GPUs, CPU, memory and disk have done over time.

import { MetricChart } from "./curves.js";
import { element } from "./dom.js";
import { get, repeat } from "./fetching.js";

export function followMachines(section) {
  const choice = section.querySelector("[name=machine]");
  const note = section.querySelector(".note");
  const charts = new Map();
  let last;

  async function refresh() {
    const asked = choice.value;
    const text = await (await get(section.dataset.source, { stream: asked })).text();
    if (text === last || asked !== choice.value) return false;
    last = text;
    const answer = JSON.parse(text);
    section.hidden = answer.streams.length === 0;
    if (choice.length !== answer.streams.length) {
      choice.replaceChildren(...answer.streams.map(([value, label]) => element("option", { value }, label)));
      choice.value = answer.stream;
    }
    for (const [name, shown] of charts) {
      if (answer.charts.some((chart) => chart.name === name)) continue;
      shown.chart.remove();
      charts.delete(name);
    }
    for (const { name, ...chart } of answer.charts) {
      if (!charts.has(name)) charts.set(name, new MetricChart(name, section.querySelector(".charts"), true));
      charts.get(name).show(chart, false);
    }
    note.textContent = "";
    return false;
  }
  const tell = (trouble) => (note.textContent = trouble);
  choice.addEventListener("change", () => refresh().catch((error) => tell(error.message)));
  repeat(refresh, tell);
}
