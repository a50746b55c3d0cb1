// A table that is wider than its place becomes a card for each row, so that nothing is cut off.
{
  const widths = new WeakMap();

  const fit = place => {
    const table = place.querySelector("table");
    table.classList.remove("cards");
    if (place.scrollWidth <= place.clientWidth) return;
    const [header, ...rows] = table.rows, names = Number(table.dataset.names);
    const labels = [...header.cells].map(cell => cell.textContent.replaceAll("\n", " "));
    for (const row of rows) {
      [...row.cells].forEach((cell, i) => {
        const long = cell.textContent.split("\n").some(line => line.length > 24);
        Object.assign(cell.dataset, {label: labels[i], kind: i < names ? "name" : long ? "long" : ""});
      });
    }
    table.classList.add("cards");
  };

  const observer = new ResizeObserver(changes => {
    for (const {target} of changes) {
      if (!target.clientWidth || widths.get(target) === target.clientWidth) continue;
      widths.set(target, target.clientWidth);
      requestAnimationFrame(() => fit(target));  // at once, it would resize what is observed
    }
  });
  for (const place of document.querySelectorAll(".scroll")) observer.observe(place);
}
