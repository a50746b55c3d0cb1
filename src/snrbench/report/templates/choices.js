// The reader's choices live in the page's address, so that Back, a reload and a link all keep them.
// These say whose results to show, and hold for the whole page. Any other is its own chart's.
const SHARED = ["run", "train_backend", "seed", "epoch", "backend"];
let choices = new URLSearchParams(location.search);

function keyOf(figure, menu) {
  const column = menu.name.replace("pick_", "");
  return SHARED.includes(column) ? column : `${figure.id.replace("chart-", "")}.${column}`;
}

// A chart that lacks the chosen option shows the one that it starts with.
function chosen(figure, menu) {
  const wanted = choices.get(keyOf(figure, menu));
  return menu.bind.options.find(option => String(option) === wanted) ?? menu.value;
}

function choose(key, value) {
  choices.set(key, value);
  dispatchEvent(new Event("chosen"));
  if (location.protocol !== "data:") history.replaceState(null, "", `?${choices}${location.hash}`);
}

// Of the sentences, tables or images that there is one of for each model or backend, show the chosen one.
function unfold() {
  const titles = {
    model: /^(?<run>.*), trained on (?<train_backend>\w+), seed (?<seed>\d+), epoch (?<epoch>\d+)$/s,
    backend: /^(?<backend>\w+)$/,
  };
  for (const [kind, title] of Object.entries(titles)) {
    const fits = part => Object.entries(title.exec(part.dataset.title)?.groups ?? {}).every(
      ([key, value]) => [null, "all", value].includes(choices.get(key)));
    const all = [...document.querySelectorAll(`.${kind}[data-title]`)];
    for (const parent of new Set(all.map(part => part.parentElement))) {
      const own = all.filter(part => part.parentElement === parent), found = own.find(fits);
      for (const part of found ? own : []) {
        if (part.matches("details")) part.open = part === found;
        else part.hidden = part !== found;
      }
    }
  }
}

addEventListener("chosen", unfold);
addEventListener("popstate", () => {
  const now = new URLSearchParams(location.search);
  if (`${now}` === `${choices}`) return;
  choices = now;
  dispatchEvent(new Event("chosen"));
});
unfold();
