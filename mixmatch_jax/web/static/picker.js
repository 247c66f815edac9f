// The list of classes for one row, with its search box and keys.

import { $, percent } from "./progress.js";

const MOST_SHOWN = 200;
const folded = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase().trim();

export function element(tag, text = "") {
  return Object.assign(document.createElement(tag), { textContent: text, dir: "auto" });
}

export class Picker {
  // `submit` gets the names of the chosen classes.
  constructor(submit) {
    this.submit = submit;
    $("search").addEventListener("input", () => this.list());
    $("new").onclick = () => this.setAdding(!this.adding);
    $("confirm").onclick = () => submit([...this.ticked]);
  }

  // The order is fixed until the next row, so that a refit cannot move a class from under a key.
  show(row, status) {
    this.several = status.several;
    this.chances = new Map(row?.guesses);
    this.classes = row ? [...new Set([...row.classes, ...this.chances.keys(), ...status.classes])] : [];
    const likely = this.classes.filter((name) => this.chances.get(name) > 0.5);
    this.ticked = new Set(row?.label ? row.classes : likely);
    // Where a class's name begins with a digit, the digits spell names.
    this.numbered = !this.classes.some((name) => /^[-+]?\d/.test(name));
    for (const id of ["search", "new", "skip", "confirm"]) $(id).disabled = !row;
    this.setAdding(false);
  }

  setAdding(adding) {
    this.adding = adding;
    $("search").placeholder = adding ? "Name the new class" : "Type to find or add a class";
    adding ? $("search").focus() : ($("search").value = "");
    this.list();
  }

  list() {
    const typed = $("search").value.trim();
    const query = folded(typed);
    const rank = (name) => (name === query ? 0 : name.startsWith(query) ? 1 : name.includes(query) ? 2 : 3);
    const ranked = this.classes.map((name) => [name === typed ? -1 : rank(folded(name)), name]);
    const found = ranked.filter(([place]) => place < (this.adding ? 1 : 3)).sort((a, b) => a[0] - b[0]);
    this.options = found.slice(0, MOST_SHOWN).map(([, name]) => name);
    const isNew = typed && !this.classes.some((name) => name.toLowerCase() === typed.toLowerCase());
    if (isNew) this.adding ? this.options.unshift(typed) : this.options.push(typed);
    // Without a guess or a search, Enter would give a class that nobody chose.
    this.current = typed || (this.chances.size && !this.several) ? 0 : -1;
    this.draw();
  }

  get isTyping() {
    return this.adding || $("search").value !== "";
  }

  draw() {
    const items = this.options.map((name, place) => {
      const item = Object.assign(document.createElement("li"), { id: `choice-${place}`, role: "option" });
      const key = this.numbered && !this.isTyping && place < 9 ? place + 1 : "";
      const chance = this.chances.get(name);
      const text = this.classes.includes(name) ? name : `Add “${name}” as a new class`;
      item.append(element("kbd", key || (place === this.current ? "↵" : "")), element("span", text));
      item.append(element("small", chance >= 0.005 ? percent(chance) : ""));
      item.style.setProperty("--chance", percent(chance ?? 0));
      item.classList.toggle("current", place === this.current);
      if (this.several) item.ariaChecked = this.ticked.has(name);
      item.onclick = () => this.choose(name);
      return item;
    });
    $("choices").replaceChildren(...items);
    $("search").setAttribute("aria-activedescendant", items[this.current]?.id ?? "");
    $("hint").textContent = items.length || $("search").disabled ? "" : "Type the name of this row's class, and press Enter.";
    $("confirm").hidden = !this.several;
    $("confirm").textContent = `${this.ticked.size ? `Save ${this.ticked.size} ticked` : "None of these"} ↵`;
  }

  choose(name) {
    if (!this.several) return this.submit([name]);
    this.ticked.delete(name) || this.ticked.add(name);
    if (this.isTyping) this.classes = [...new Set([...this.ticked, ...this.classes])];
    this.setAdding(false);
  }

  // Returns whether it has used the key.
  press(key) {
    if (key === "Enter" && this.current in this.options) this.choose(this.options[this.current]);
    else if (key === "Enter" && this.several && !this.isTyping) this.submit([...this.ticked]);
    else if (key === "Escape") this.setAdding(false);
    else if (key === "ArrowDown" || key === "ArrowUp") this.move(key === "ArrowDown" ? 1 : -1);
    else if (this.isTyping) return false;
    else if (key === "+" && this.numbered) this.setAdding(true);
    else if (/^[1-9]$/.test(key) && this.numbered && key - 1 in this.options) this.choose(this.options[key - 1]);
    else return false;
    return true;
  }

  move(step) {
    this.current = Math.max(0, Math.min(this.options.length - 1, this.current + step));
    this.draw();
    $("choices").children[this.current]?.scrollIntoView({ block: "nearest" });
  }
}
