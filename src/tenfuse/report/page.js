const filter = document.getElementById("filter");
const rows = [...document.querySelectorAll("tbody tr")];

function narrow() {
  const wanted = filter.value.toLowerCase();
  for (const row of rows) {
    const names = row.cells[1].textContent + "\n" + row.cells[2].textContent;
    row.hidden = !names.toLowerCase().includes(wanted);
  }
}

// A link must not lead to a closed kernel, or to a launch that the filter hides.
function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
  if (target?.hidden) target.hidden = false;
}

filter?.addEventListener("input", narrow);
document.addEventListener("click", (event) => {
  const link = event.target.closest("a");
  if (link) reveal(link.getAttribute("href"));
});
reveal(location.hash);
