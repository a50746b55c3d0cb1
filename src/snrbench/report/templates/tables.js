// A table that is wider than its place wraps its cells. If that won't do, each row becomes a card.
{
  const widths = new WeakMap();

  const fit = place => {
    const table = place.querySelector("table"), fits = () => place.scrollWidth <= place.clientWidth;
    table.classList.remove("cards", "tight");
    if (fits()) return;
    table.classList.add("tight");
    if (fits() && place.clientWidth > 600) return;
    const [header, ...rows] = table.rows, names = Number(table.dataset.names);
    const labels = [...header.cells].map(cell => cell.textContent.replaceAll("\n", " "));
    for (const row of rows) {
      [...row.cells].forEach((cell, i) => {
        const kind = i < names ? "name" : cell.textContent === "–" ? "blank" : "value";
        Object.assign(cell.dataset, {label: labels[i], kind});
      });
    }
    table.classList.replace("tight", "cards");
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
