// Filters the pairs by task, arm and cause. Without this script the form stays hidden, and all pairs show.
"use strict";

// Returns whether any filter is set.
function filterPairs() {
  const form = document.getElementById("filter");
  if (!form) return false;
  const task = form.elements.task.value.trim().toLowerCase();
  const arm = form.elements.arm.value;
  const cause = form.elements.cause.value;
  const filtering = Boolean(task || arm || cause);
  const isWanted = (cell) => (!arm || cell.dataset.arm === arm) && cell.dataset.causes.split(" ").includes(cause || "lost");
  const matches = (pair) =>
    pair.dataset.task.toLowerCase().includes(task) &&
    (!(arm || cause) || [...pair.firstElementChild.querySelectorAll("[data-causes]")].some(isWanted));

  let listed = 0;
  let shown = 0;
  for (const group of document.querySelectorAll(".group")) {
    const pairs = [...group.querySelectorAll(".pair")];
    for (const pair of pairs) pair.hidden = !matches(pair);
    const kept = pairs.filter((pair) => !pair.hidden).length;
    group.hidden = kept === 0;
    group.querySelector(".matching").textContent = filtering ? `${kept.toLocaleString("en")} of` : "";
    listed += pairs.length;
    shown += kept;
  }
  form.hidden = false;
  form.elements.found.value = filtering ? `${shown.toLocaleString("en")} of ${listed.toLocaleString("en")} match.` : "";
  return filtering;
}

document.addEventListener("input", () => {
  if (filterPairs()) for (const group of document.querySelectorAll(".group:not([hidden])")) group.open = true;
});
document.addEventListener("submit", (event) => event.preventDefault());
// A link may lead to a pair that the filter hides.
document.addEventListener("click", ({ target }) => {
  if (!target.closest("a[href^='#pair-']")) return;
  document.getElementById("filter")?.reset();
  filterPairs();
});
filterPairs();
