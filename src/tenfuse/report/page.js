const one = (selector) => document.querySelector(selector);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const counted = (n, word, words = word + "s") => `${n.toLocaleString("en")} ${n == 1 ? word : words}`;
const [filter, step, plan] = ["#filter", "#step", "#plan"].map(one);

function sort(title) {
  const before = title.ariaSort ?? (title.matches(".number") ? "ascending" : "descending");
  for (const other of title.parentElement.cells) other.ariaSort = null;
  title.ariaSort = before == "ascending" ? "descending" : "ascending";
  const sign = before == "ascending" ? -1 : 1;
  const collator = new Intl.Collator("en", { numeric: true });
  const compare = (a, b) =>
    a.dataset.value ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent);
  const body = title.closest("table").tBodies[0];
  const cells = [...body.rows].map((row) => row.cells[title.cellIndex]);
  body.replaceChildren();
  for (const cell of cells.sort((a, b) => sign * compare(a, b))) body.append(cell.parentElement);
}

// Each name has an element of its own, so no match runs from one into the next.
function highlight(name, pattern) {
  const pieces = pattern ? name.textContent.split(pattern) : [name.textContent];
  const mark = (text) => Object.assign(document.createElement("mark"), { textContent: text });
  if (pieces.length > 1 || name.firstElementChild)
    name.replaceChildren(...pieces.map((text, n) => (n % 2 ? mark(text) : text)));
}

let searched = "";
function search() {
  const wanted = filter?.value.trim() ?? "";
  if (wanted == searched) return;
  searched = wanted;
  const pattern = wanted && new RegExp(`(${wanted.replace(/[^\w\s]/g, "\\$&")})`, "i");
  for (const name of all(".launches bdi")) highlight(name, pattern);
  for (const details of all(".launches details")) details.open = !!details.querySelector("mark");
  const rows = all(".launches tbody tr");
  for (const row of rows) row.hidden = !!wanted && !row.querySelector(".name mark, li mark");
  const launches = counted(rows.filter((row) => !row.hidden).length, "launch", "launches");
  const operators = new Set(all(".launches li:has(mark)").map((item) => item.textContent)).size;
  one("#matches").value = wanted && (operators ? `${counted(operators, "operator")} in ` : "") + launches;
}

// The steps of a packing problem may be too large for a float.
function choose() {
  if (!/^-?\d+$/.test(step?.value)) return;
  const [chosen, first, last] = [step.value, step.min, step.max].map(BigInt);
  const rows = all(".buffers tbody tr");
  for (const row of rows) row.hidden = chosen < BigInt(row.dataset.first) || chosen > BigInt(row.dataset.last);
  const size = JSON.parse(step.dataset.alive).findLast(([from]) => BigInt(from) <= chosen)?.[1] ?? "0 B";
  one("#alive").value = `${size} in ${counted(rows.filter((row) => !row.hidden).length, "buffer")}`;
  const across = (Number(chosen - first) + 0.5) / Number(last + 1n - first);
  for (const end of ["x1", "x2"]) one("#chosen").setAttribute(end, `${100 * across}%`);
  const [scroller, x] = [plan.parentElement, across * plan.clientWidth];
  if (x < scroller.scrollLeft || x > scroller.scrollLeft + scroller.clientWidth)
    scroller.scrollLeft = x - scroller.clientWidth / 2;
}

// A link must not lead to a closed kernel, or to a launch that the search hides.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
  if (target) target.hidden = false;
  return target;
}

// Each entry of the history keeps its search and its step.
function update() {
  history.replaceState([filter?.value, step?.value], "");
  search();
  choose();
}

function restore() {
  if (history.state && filter) filter.value = history.state[0];
  if (history.state && step) step.value = history.state[1];
  update();
  reveal(location.hash);
}

document.addEventListener("click", (event) => {
  const [title, link] = ["th", "a"].map((name) => event.target.closest(name));
  if (title) sort(title);
  if (!link) return;
  filter.value = link.dataset.find ?? filter.value;
  if (step) step.value = link.dataset.step ?? step.value;
  if (link.hash == location.hash) update(); // which makes no new entry
  reveal(link.hash);
});
plan?.addEventListener("click", (event) => {
  const across = (event.clientX - plan.getBoundingClientRect().left) / plan.clientWidth;
  const first = BigInt(step.min);
  step.value = first + BigInt(Math.floor(across * Number(BigInt(step.max) + 1n - first)));
  update();
});
step?.addEventListener("input", update);
filter?.addEventListener("input", () => {
  update();
  one("#launches").scrollIntoView();
});
addEventListener("popstate", restore);
addEventListener("pageshow", restore);
restore();
