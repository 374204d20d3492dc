// The script of the page that `cere report` writes. It sorts the table of regions, and opens a region's section when
// the reader follows a link to it.
"use strict";

const headings = document.querySelectorAll("#regions th");
// This order puts line 9 of a file before its line 10.
const compareText = new Intl.Collator("en", { numeric: true }).compare;

// A cell without a key goes last, in either direction.
function compareKeys(first, second, isNumeric, descends) {
  if (first === undefined) {
    return second === undefined ? 0 : 1;
  }
  if (second === undefined) {
    return -1;
  }
  const order = isNumeric ? first - second : compareText(first, second);
  return descends ? -order : order;
}

// The first click on a heading puts the largest numbers first, or text in alphabetical order. Another reverses that.
function sortByColumn(heading) {
  const isNumeric = heading.classList.contains("number");
  const descends = heading.ariaSort ? heading.ariaSort === "ascending" : isNumeric;
  const keyOf = (row) => row.cells[heading.cellIndex].dataset.key;

  const body = heading.closest("table").tBodies[0];
  const rows = [...body.rows];
  rows.sort((first, second) => compareKeys(keyOf(first), keyOf(second), isNumeric, descends));
  body.append(...rows);

  for (const other of headings) {
    other.ariaSort = null;
  }
  heading.ariaSort = descends ? "descending" : "ascending";
}

for (const heading of headings) {
  heading.addEventListener("click", () => sortByColumn(heading));
}

// The fragment is the part of an address from its `#` on.
function openSection(fragment) {
  const section = document.getElementById(fragment.slice(1));
  section?.setAttribute("open", "");
}

// Clicks need their own listener, because a second click on the same link does not change the address.
addEventListener("click", (event) => {
  const link = event.target.closest("a");
  openSection(link?.getAttribute("href") ?? "");
});
addEventListener("hashchange", () => openSection(location.hash));
openSection(location.hash);
