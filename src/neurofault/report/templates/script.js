"use strict";

const collator = new Intl.Collator(undefined, { numeric: true });
for (const button of document.querySelectorAll("table.sortable thead button")) {
  button.addEventListener("click", () => {
    const head = button.parentElement;
    const body = head.closest("table").tBodies[0];
    const sign = head.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of head.parentElement.cells) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
    const compare = (a, b) =>
      "key" in a.dataset ? a.dataset.key - b.dataset.key : collator.compare(a.textContent, b.textContent);
    body.append(...[...body.rows].sort((a, b) => sign * compare(a.cells[head.cellIndex], b.cells[head.cellIndex])));
  });
}

const filter = document.getElementById("filter");
if (filter) {
  const cards = [...document.getElementById("gallery").children];
  const more = document.getElementById("more");
  let most = 12;
  const show = () => {
    const matching = cards.filter((card) => !filter.value || card.dataset.class === filter.value);
    const shown = matching.slice(0, most);
    for (const card of cards) card.hidden = !shown.includes(card);
    more.hidden = shown.length === matching.length;
    document.getElementById("showing").textContent = `Showing ${shown.length} of ${matching.length}.`;
  };
  filter.addEventListener("change", show);
  more.addEventListener("click", () => {
    most = Infinity;
    show();
  });
  show();
}

for (const button of document.querySelectorAll("button.play")) {
  const audio = button.nextElementSibling;
  audio.onplay = audio.onpause = () => button.setAttribute("aria-pressed", !audio.paused);
  button.addEventListener("click", () => {
    const start = audio.paused;
    for (const other of document.querySelectorAll("audio")) other.pause();
    audio.currentTime = 0;
    // A second press may stop a clip before it has begun, which rejects the promise.
    if (start) audio.play().catch(() => button.setAttribute("aria-pressed", false));
  });
}

for (const button of document.querySelectorAll("button.copy")) {
  button.addEventListener("click", () => {
    // The clipboard's own interface is closed to a page in a notebook's frame.
    getSelection().selectAllChildren(button.parentElement.querySelector("code"));
    button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
  });
}

// On a phone, each row of a wide table is a list, and so each cell needs its column's title.
for (const table of document.querySelectorAll("main table.stacks")) {
  for (const cell of table.tBodies[0].querySelectorAll("th, td")) {
    cell.dataset.title = table.tHead.rows[0].cells[cell.cellIndex].textContent;
  }
}

const zoom = document.getElementById("zoom");
document.addEventListener("click", (event) => {
  const picture = event.target.closest("button.enlarge")?.firstElementChild;
  if (!picture) return;
  zoom.querySelector("img")?.remove();
  zoom.append(picture.cloneNode());
  zoom.querySelector("h2").textContent = picture.alt;
  zoom.showModal();
});

for (const dialog of document.querySelectorAll("dialog")) {
  dialog.querySelector(".close").addEventListener("click", () => dialog.close());
  dialog.addEventListener("click", ({ target, clientX, clientY }) => {
    const box = dialog.getBoundingClientRect();
    const isOutside = clientX < box.left || clientX > box.right || clientY < box.top || clientY > box.bottom;
    if (target === dialog && isOutside) dialog.close();
  });
}
