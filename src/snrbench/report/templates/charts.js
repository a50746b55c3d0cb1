// The panels' width if they must go one above the other, or else 0.
function narrowWidth(spec, room) {
  const needed = spec.hconcat.reduce((sum, panel) => sum + panel.width + 60, 0);
  const hasAxis = spec.hconcat[0].layer?.some(layer => layer.encoding?.y?.title) ?? true;
  return room < 0.9 * needed ? Math.min(room - (hasAxis ? 75 : 20), 480) : 0;
}

function fitted(spec, leads, width, values) {
  const params = spec.params.map(({bind, ...one}) => ({...one, value: values[one.name] ?? one.value}));
  if (!width) return {...spec, params};
  const {hconcat, ...rest} = spec;
  // A page's answer is about φ first, and a phone's first screen has room for one panel.
  const isPhi = panel => leads && `${panel.title}`.startsWith("φ");
  const panels = [...hconcat].sort((a, b) => isPhi(b) - isPhi(a)).map(panel => ({...panel, width}));
  const narrow = JSON.stringify({...rest, params, vconcat: panels});
  const made = JSON.parse(narrow, (key, value) => key === "columns" ? Math.min(value, 2) : value);
  made.title.text = {expr: `split(${made.title.text.expr}, '; ')`};
  made.title.limit = width;
  return made;
}

// The browser's print dialog, with the figure alone on a sheet of its size.
function printAlone(svg) {
  // Its gradients and clips need ids of their own, since the page's are hidden in print.
  const renamed = svg.replaceAll(/( id="|="url\(#)/g, "$1printed-");
  const drawing = new DOMParser().parseFromString(renamed, "image/svg+xml").documentElement;
  const [width, height] = ["width", "height"].map(side => Math.ceil(drawing.getAttribute(side)) + 1);
  const sheet = Object.assign(document.createElement("div"), {id: "printed"});
  const style = document.createElement("style");
  style.textContent = `@page { size: ${width}px ${height}px; margin: 0; }`;
  sheet.append(style, drawing);
  document.getElementById("printed")?.remove();
  document.body.append(sheet);
  addEventListener("afterprint", () => sheet.remove(), {once: true});
  print();
}

// Without the fields that a marker has no value for.
function formatTooltip(fields, escape) {
  const known = Object.entries(fields).filter(([, value]) => !/^(null|undefined|NaN|)$/.test(value));
  const row = ([key, value]) => `<tr><td class="key">${escape(key)}</td><td class="value">${escape(value)}</td></tr>`;
  return `<table>${known.map(row).join("")}</table>`;
}

class Figure {
  constructor(element) {
    this.element = element;
    this.spec = JSON.parse(element.querySelector("script").textContent);
    this.spec.params ??= [];
    this.menus = this.spec.params.filter(one => one.bind);
    this.selects = this.menus.map(menu => this.addMenu(menu));
    for (const link of element.querySelectorAll(".files a")) {
      link.addEventListener("click", event => this.save(event, link));
    }
  }

  addMenu(menu) {
    // Without autocomplete, Back would restore the menu and not the chart.
    const select = Object.assign(document.createElement("select"), {name: menu.name, autocomplete: "off"});
    select.append(...menu.bind.options.map(option => new Option(option)));
    // A menu with no "all" of its own gives the other charts theirs back when it returns to its start.
    const undone = () => !menu.bind.options.includes("all") && select.value === String(menu.value);
    const value = () => menu.name === "pick_backend" && undone() ? "all" : select.value;
    select.addEventListener("change", () => choose(keyOf(this.element, menu), value()));
    const label = document.createElement("label");
    label.append(menu.bind.name, select);
    this.element.querySelector(".menus").append(label);
    return select;
  }

  // Set the menus, and mark the chart as busy if it shows something else.
  plan() {
    const width = this.spec.hconcat ? narrowWidth(this.spec, document.querySelector("main").clientWidth) : 0;
    const values = Object.fromEntries(this.menus.map(menu => [menu.name, chosen(this.element, menu)]));
    this.menus.forEach((menu, i) => { this.selects[i].value = values[menu.name]; });
    this.wanted = JSON.stringify([width, {...values, panel_width: width || undefined}]);
    this.element.ariaBusy = this.wanted !== this.shown;
  }

  async draw() {
    const wanted = this.wanted, [width, values] = JSON.parse(wanted);
    if (this.drawn && width === JSON.parse(this.shown)[0]) {
      for (const {name} of this.menus) this.drawn.view.signal(name, values[name]);
      await this.drawn.view.resize().runAsync();
    } else {
      const chart = this.element.querySelector(".chart");
      const spec = fitted(this.spec, this.element.matches("header *"), width, values);
      const options = {renderer: "svg", actions: false, logLevel: 1, tooltip: {formatTooltip}};
      chart.style.minHeight = `${this.drawn ? chart.clientHeight : 0}px`;  // or the page would jump
      this.drawn?.finalize();
      this.drawn = await vegaEmbed(chart, spec, options).catch(console.error);
      // A finger doesn't hover, so a tap shows the numbers.
      const view = this.drawn?.view;
      view?.addEventListener("click", (event, item) => view.tooltip()(view._handler, event, item, item?.tooltip));
      chart.style.minHeight = "";
    }
    this.shown = wanted;
    this.plan();
  }

  // The stored PDF is of the chart as it starts. Anything else comes from what is drawn.
  async save(event, link) {
    const isPdf = link.href.endsWith(".pdf");
    if (isPdf && this.menus.every(menu => chosen(this.element, menu) === menu.value)) return;
    event.preventDefault();
    await drawAll();
    const svg = await this.drawn.view.toSVG();
    if (isPdf) printAlone(svg);
    else saveAs(link, new Blob([svg], {type: "image/svg+xml"}));
  }
}

const figures = [...document.querySelectorAll("figure")].map(element => new Figure(element));
let drawing = null;

// The nearest to the window first, with a pause after each, so that the page answers meanwhile.
function drawAll() {
  figures.forEach(figure => figure.plan());
  const distance = figure => Math.abs(figure.element.getBoundingClientRect().top);
  const waiting = () => figures.filter(figure => figure.wanted !== figure.shown);
  return drawing ??= (async () => {
    do {
      await waiting().sort((a, b) => distance(a) - distance(b))[0]?.draw();
      await new Promise(resume => setTimeout(resume));
    } while (waiting().length);
    drawing = null;
  })();
}

addEventListener("chosen", drawAll);
addEventListener("resize", drawAll);
drawAll();
