// The labelling page: its two views, and its talk with the server.

import { element, Picker } from "./picker.js";
import { $, counted, percent, showProgress } from "./progress.js";

const UNREACHABLE = "The server cannot be reached, so nothing more is saved. Start the command again, and this page will go on.";
// A duplicated tab would share a stored name, so each load of the page gets a new one.
const tab = String(Math.random());
const undoable = [];
const picker = new Picker((classes) => give(row, classes));
let row, busy;

async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify({ tab, ...body }) };
  const response = await fetch(path, body && post).catch(() => Promise.reject(new Error(UNREACHABLE)));
  const answer = await response.json().catch(() => ({ detail: `The server failed with error ${response.status}.` }));
  if (!response.ok) throw Object.assign(new Error(answer.detail), { isConflict: response.status === 409 });
  return answer;
}

function say(problem) {
  $("alert").textContent = problem;
  $("alert").hidden = !problem;
}

// One action runs at a time, and the page moves on only once the server has saved it.
async function act(action) {
  if (busy) return;
  busy = true;
  try {
    await action();
    say("");
  } catch (error) {
    if (error.isConflict) await call("/turn", {}).then(showTurn, () => {});
    say(error.message);
  } finally {
    busy = false;
    $("undo").disabled = !undoable.length;
  }
}

const named = (classes) => classes.join(", ") || "no class";

function give(given, classes) {
  return act(async () => {
    const { id, label: was } = given;
    const turn = await call("/label", { id, label: classes, was });
    undoable.push(["/label", { id, label: was, was: turn.label, show: id }]);
    showTurn(turn, `Saved ${id} as ${turn.label}`);
    if (was !== null) location.hash = "#check";
  });
}

function skip() {
  return act(async () => {
    const { id, label } = row;
    showTurn(await call(label === null ? "/skip" : "/turn", { id }), `Skipped ${id}`);
    undoable.push(["/skip", { id, skipped: false, show: id }]);
  });
}

function undo() {
  return act(async () => {
    const last = undoable.pop();
    if (!last) return;
    const turn = await call(...last).catch((error) => {
      if (!error.isConflict) undoable.push(last);
      throw error;
    });
    showTurn(turn, "Undone");
  });
}

function showPictures(frame, sources, loading = "eager") {
  frame.style.setProperty("--columns", Math.ceil(Math.sqrt(sources.length)));
  frame.replaceChildren(...sources.map((src, place) => {
    if (!src) return element("span", "No picture");
    const picture = Object.assign(new Image(), { loading, src, alt: `Picture ${place + 1}` });
    picture.onerror = () => picture.replaceWith(element("span", "This picture cannot be loaded."));
    return picture;
  }));
}

function showFields(list, fields) {
  list.replaceChildren(...fields.flatMap(([name, cell]) => [element("dt", name), element("dd", cell)]));
}

function showTurn(turn, last = "") {
  row = turn.row;
  $("row").hidden = !row;
  $("done").hidden = Boolean(row);
  if (row) {
    showPictures($("pictures"), row.pictures);
    $("sentence").textContent = row.sentence;
    showFields($("fields"), row.fields);
    $("row-id").textContent = `Row ${row.id}${row.label === null ? "" : `, now ${named(row.classes)}`}`;
    $("row").dataset.id = row.id;
  }
  $("last").textContent = last;
  picker.show(row, turn.status);
  showStatus(turn.status);
  for (const src of turn.ahead.filter(Boolean)) new Image().src = src;
}

function showStatus(status) {
  $("count").textContent = `${status.labeled.toLocaleString("en")} of ${counted(status.rows, "row")} labelled`;
  $("doubt-count").textContent = status.doubts;
  $("doubt-count").hidden = !status.doubts;
  $("unskip").textContent = `Show the ${counted(status.skipped, "skipped row")} again`;
  $("unskip").hidden = !status.skipped;
  showProgress(status);
}

function doubtCard(doubt) {
  const card = $("doubt").content.firstElementChild.cloneNode(true);
  const part = (selector) => card.querySelector(selector);
  showPictures(part(".pictures"), doubt.pictures, "lazy");
  part(".text").textContent = doubt.sentence;
  showFields(part(".fields"), doubt.fields);
  const verdict = [named(doubt.classes), named(doubt.better), percent(doubt.confidence)];
  verdict.forEach((text, place) => (part(".verdict").children[place].textContent = text));
  part(".change").textContent = `Change to ${named(doubt.better)}`;
  part(".change").onclick = () => give(doubt, doubt.better).then(showView);
  part(".keep").onclick = () => give(doubt, doubt.label).then(showView);
  part(".other").onclick = () => act(async () => {
    showTurn(await call("/turn", { show: doubt.id }));
    location.hash = "#label";
  });
  return card;
}

async function showView() {
  const view = location.hash === "#check" ? "check" : "label";
  for (const link of document.querySelectorAll("nav a")) {
    link.ariaCurrent = link.hash === `#${view}` ? "page" : null;
    $(`${link.hash.slice(1)}-view`).hidden = !link.ariaCurrent;
    link.blur();
  }
  if (view === "check") {
    const doubts = await call("/doubts").catch((error) => (say(error.message), []));
    $("doubts").replaceChildren(...doubts.map(doubtCard));
    $("check-intro").hidden = !doubts.length;
    $("no-doubts").hidden = doubts.length > 0;
  }
}

async function poll() {
  try {
    if (row) showStatus(await call("/status", {}));
    else {
      const turn = await call("/turn", {}); // another tab may have freed a row
      if (!busy && !row) showTurn(turn);
    }
    if ($("alert").textContent === UNREACHABLE) say("");
  } catch (error) {
    say(error.message);
  }
  setTimeout(poll, 1000);
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
  const isShortcut = event.ctrlKey || event.metaKey || event.altKey;
  const pressesButton = (key === "Enter" || key === " ") && target.matches("button, a, summary");
  if ($("label-view").hidden || event.isComposing || pressesButton) return;
  // A key that is held down must not label row after row.
  if (event.repeat && !picker.isTyping && !/Up|Down/.test(key)) return event.preventDefault();
  if (!picker.isTyping && (isShortcut ? key === "z" : key === "ArrowLeft")) undo();
  else if (isShortcut || !row) return;
  else if (!picker.isTyping && key === "ArrowRight") skip();
  else if (!picker.press(key)) return void (key.length === 1 && $("search").focus());
  event.preventDefault();
});
// After a click, Enter goes on meaning "accept", and not that button again.
addEventListener("click", (event) => event.detail && event.target.closest("button, summary")?.blur());
addEventListener("hashchange", showView);
addEventListener("pagehide", () => navigator.sendBeacon("/leave", new Blob([JSON.stringify({ tab })], { type: "application/json" })));
$("undo").onclick = undo;
$("undo").disabled = true;
$("skip").onclick = skip;
$("unskip").onclick = () => act(async () => showTurn(await call("/skip", {})));
showView();
poll();
