// Link each of our words to its meaning, once in each paragraph, and list only those in use.
{
  const entries = [...document.querySelectorAll(".words > div")];
  const any = entries.map((entry, i) => `(?<w${i}>${entry.dataset.pattern})`).join("|");
  // Not inside a longer name, such as a run's label or a file's.
  const pattern = new RegExp(`(?<![\\w/.:-])(?:${any})(?![\\w-]|\\.\\w)`, "gi");
  const used = new Set();

  const link = (block, own) => {
    const walker = document.createTreeWalker(block, NodeFilter.SHOW_TEXT), nodes = [];
    while (walker.nextNode()) nodes.push(walker.currentNode);
    const linked = new Set([own]);
    for (const node of nodes.filter(one => !one.parentElement.closest("a, code"))) {
      const parts = [];
      let done = 0;
      for (const match of node.data.matchAll(pattern)) {
        const entry = entries.find((_, i) => match.groups[`w${i}`]), [text] = match;
        // VAE is a model, and vae an estimator. Nor is m or k our M or K.
        const exact = text.length === 1 || entry.querySelector("code");
        if (linked.has(entry) || (exact && text !== entry.firstChild.textContent)) continue;
        linked.add(entry);
        used.add(entry);
        const fields = {href: `#${entry.id}`, title: entry.lastChild.textContent, className: "word"};
        const anchor = Object.assign(document.createElement("a"), fields, {textContent: text});
        parts.push(node.data.slice(done, match.index), anchor);
        done = match.index + text.length;
      }
      if (done) node.replaceWith(...parts, node.data.slice(done));
    }
  };

  const blocks = "p, li:not(:has(li)), figcaption, th, td.warning, td:first-child";
  for (const block of document.querySelectorAll(blocks)) {
    if (!block.closest("[role=alert], .task-header th, .task-rows td")) link(block);
  }
  // The tables' verdicts and the charts' labels use words too, though they have no link.
  for (const block of document.querySelectorAll("td, figure script")) {
    const legends = /"domain": \[".*?\]/g, all = block.textContent;
    const text = block.matches("td") ? all : all.match(legends)?.join();
    for (const match of new Set(text?.match(pattern))) {
      used.add(entries.find(one => new RegExp(`^(?:${one.dataset.pattern})$`, "i").test(match)));
    }
  }
  for (const entry of used) if (entry) link(entry.lastChild, entry);  // which may add to `used`
  for (const entry of entries) entry.hidden = !used.has(entry);
}
