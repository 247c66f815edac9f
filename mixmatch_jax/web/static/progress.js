// The panel with the model's accuracy, its curve and what it is doing.

export const $ = (id) => document.getElementById(id);
export const percent = (fraction) => `${Math.round(100 * fraction)}%`;
export const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

export function showProgress(status) {
  const now = status.curve.at(-1);
  const isCurrent = now && now.labels === status.saved;
  $("figure").hidden = !isCurrent;
  $("chart").toggleAttribute("hidden", !now);
  if (now) {
    $("accuracy").textContent = percent(now.accuracy);
    $("interval").textContent = `between ${percent(now.low)} and ${percent(now.high)}`;
    drawCurve(status.curve, isCurrent && status.forecast);
  }
  $("outlook").textContent = isCurrent ? outlook(status.forecast) : "There is no estimate yet. It needs more labels, from all over the table.";
  const { random } = status;
  $("random").textContent = random ? `On the ${random.labels} rows that were drawn at random, it scores ${percent(random.accuracy)}.` : "";

  const [words, bar] = $("encoding").children;
  $("encoding").hidden = status.encoded === 1 || Boolean(status.error);
  words.textContent = status.encoded ? `Encoding the rows, ${percent(status.encoded)} so far. You can go on labelling.` : "Loading the pre-trained models. You can start labelling.";
  status.encoded ? (bar.value = status.encoded) : bar.removeAttribute("value");

  const saved = status.saved === null ? "" : `The model in ${$("saved").dataset.folder} has learned from ${counted(status.saved, "label")}.`;
  const working = !status.settled && status.encoded === 1 ? " Refitting…" : "";
  $("saved").textContent = status.error ? `The model cannot be fitted. ${status.error} Your labels are still saved.` : saved + working;
  $("saved").classList.toggle("failed", Boolean(status.error));
  $("details").hidden = !status.summary;
  $("summary").textContent = status.summary;
}

function outlook(forecast) {
  if (!forecast) return "";
  const [gain, low, high] = [forecast.gain, forecast.low, forecast.high].map((each) => Math.round(100 * each));
  const amount = gain ? `about ${counted(gain, "point")}` : "less than a point";
  return `${forecast.labels} more labels would probably add ${amount}${high > low && gain ? ` (${low} to ${high})` : ""}.`;
}

function drawCurve(curve, forecast) {
  const now = curve.at(-1);
  const most = now.labels + (forecast ? forecast.labels : 0);
  const least = Math.min(0.8, Math.floor(5 * Math.min(...curve.map((point) => point.low))) / 5);
  const x = (labels) => 42 + (290 * labels) / most;
  const y = (accuracy) => 8 + (98 * (1 - accuracy)) / (1 - least);
  const path = (points, field) => points.map((point) => `${x(point.labels)},${y(point[field])}`).join(" ");
  const parts = [];
  const draw = (tag, attributes, text = "") => {
    const part = document.createElementNS("http://www.w3.org/2000/svg", tag);
    Object.entries(attributes).forEach(([name, value]) => part.setAttribute(name, value));
    part.textContent = text;
    parts.push(part);
  };
  for (const level of [least, (least + 1) / 2, 1]) {
    draw("path", { class: "grid", d: `M42 ${y(level)}h290` });
    draw("text", { x: 37, y: y(level) + 4, "text-anchor": "end" }, percent(level));
  }
  draw("text", { x: x(0), y: 125 }, "0");
  draw("text", { x: x(most), y: 125, "text-anchor": "end" }, `${most} labels`);
  draw("polygon", { class: "band", points: `${path(curve, "high")} ${path(curve.toReversed(), "low")}` });
  draw("polyline", { class: "curve", points: path(curve, "accuracy") });
  if (forecast) {
    const ahead = { labels: most, accuracy: now.accuracy + forecast.gain };
    draw("polyline", { class: "curve ahead", points: path([now, ahead], "accuracy") });
  }
  draw("circle", { cx: x(now.labels), cy: y(now.accuracy), r: 4 });
  $("chart").replaceChildren(...parts);
}
