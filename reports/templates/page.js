// The filters, the tabs, and the sections of the open tab. Printing shows every tab.

const [filters, nav, main] = ["#filters", "nav", "main"].map((selector) => document.querySelector(selector));
const viewOf = (section) => section.view || section.title;
const keyOf = (view) => view.toLowerCase().replace(/\W+/g, " ").trim().replaceAll(" ", "-");
const choose = (changes) => (location.hash = addressWith(changes));
const unfolded = new Set();
let printing = false;

function select(label, kind, options, chosen) {
  const onchange = ({ target }) => choose({ [kind]: [target.value] });
  const entries = options.map(({ key, name }) => make("option", { value: key, selected: key === chosen }, name));
  return make("label", {}, `${label} `, make("select", { id: kind, onchange }, entries));
}

// Made once for each dataset, so that an open menu stays open.
function buildFilters() {
  const menu = (kind) => {
    const option = ({ key, name, style, variant }) => {
      const onchange = ({ target }) => choose({ [kind]: target.checked ? [...choice[kind], key] : choice[kind].filter((k) => k !== key) });
      const box = make("input", { type: "checkbox", name: kind, value: key, onchange });
      return make("label", { class: classes({ variant }) }, box, style && swatch(style), name ?? key);
    };
    const summary = make("summary", {}, `${FILTERS[kind]} `, make("b"));
    return dataset[kind].length > 1 && make("details", { id: kind, name: "filter" }, summary, make("div", {}, dataset[kind].map(option)));
  };
  const clear = button("Show all", () => choose({ defense: [], attack: [], eps: [] }), { id: "clear" });
  const heads = dataset.defense.filter((each) => !each.variant).map((each) => each.key);
  const plain = button("Hide variants", () => choose({ defense: heads }), { id: "plain" });
  const datasets = report.datasets.length > 0 && select("Dataset", "dataset", report.datasets, dataset.key);
  filters.replaceChildren(...[datasets, ...Object.keys(FILTERS).map(menu), plain, clear].filter(Boolean));
  filters.dataset.of = dataset.key;
}

function updateFilters() {
  if (filters.dataset.of !== dataset.key) buildFilters();
  for (const box of filters.querySelectorAll("input")) box.checked = choice[box.name].includes(box.value);
  for (const menu of filters.querySelectorAll("details")) {
    const chosen = choice[menu.id];
    menu.querySelector("b").textContent = chosen.length > 3 ? `${chosen.length} of ${dataset[menu.id].length}` : chosen.join(", ") || "all";
  }
  filters.querySelector("#clear").hidden = !isFiltered();
  filters.querySelector("#plain").hidden = choice.defense.length > 0 || !dataset.defense.some((each) => each.variant);
}

function itemView(item, layout) {
  const caveats = footnotesOf(item).map((mark) => [" ", make("span", { class: "caveat" }, `${mark.sign} ${mark.name}`)]);
  const caption = [item.caption.replaceAll("+", "+\u200b"), caveats];
  const id = `${item.rows ? "table" : "figure"}-${item.name}`;
  const body = [
    (item.rows ? tableView : figureView)(item, layout),
    make("p", { class: item.prose ? "advice" : "notes" }, item.notes.map((note) => make("span", { class: classes({ marked: item.prose || note[1] === "\u00a0" }) }, note + " "))),
    exportsOf(item),
  ];
  if (!item.folded) return make("figure", { id }, make("figcaption", {}, caption), body);
  const ontoggle = ({ target }) => printing || unfolded[target.open ? "add" : "delete"](id);
  return make("details", { id, open: printing || unfolded.has(id), ontoggle }, make("summary", {}, caption), body);
}

// The verdict, the ranking beside its figure, and their terms.
function answerView(section, layout) {
  const [table, ...rest] = section.items;
  const [figure, terms] = [rest.find((item) => item.panels), rest.find((item) => item.rows)];
  const beside = figure && layout.pixels >= 1150;
  const options = dataset.ranking.filter(({ key }) => section.rankings.includes(key));
  const term = ({ cells }) => make("div", {}, make("dt", {}, cells[0].text), " ", make("dd", {}, cells[1].text));
  return [
    table.verdict && make("p", { class: "verdict" }, table.verdict),
    options.length > 1 && select("Ranked by", "ranking", options, section.ranking),
    make(
      "div",
      { class: classes({ answer: true, beside }) },
      itemView(table, layout),
      figure && itemView(figure, beside ? { ...layout, pixels: 420 } : layout),
      make("dl", { class: "terms", "aria-label": terms.caption }, terms.rows.map(term)),
    ),
  ];
}

function sectionView(section, layout) {
  return make(
    "section",
    { id: `section-${section.name}` },
    make("h2", { class: classes({ unseen: section.ranking && !printing }) }, section.title),
    section.intro && make("p", { class: "intro" }, section.intro),
    section.messages.map((message) => make("p", { class: "verdict" }, message)),
    section.ranking ? answerView(section, layout) : section.items.map((item) => itemView(item, layout)),
  );
}

function render() {
  const focused = document.activeElement.id;
  readChoice();
  updateFilters();
  const sections = report.sections.map(chosenSection).filter((section) => section.items.length || section.messages.length);
  const views = [...new Set(sections.map(viewOf))];
  const open = views.find((view) => keyOf(view) === choice.view) ?? views[0];
  const tab = (view) => make("a", { id: `tab-${keyOf(view)}`, href: addressWith({ view: keyOf(view) }), "aria-current": view === open && "page" }, view);
  nav.replaceChildren(...views.map(tab));
  oneStop(nav);
  const pixels = printing ? 680 : main.clientWidth;
  const layout = { pixels, narrow: pixels < 600, characters: pixels / (printing ? 5.6 : 7.2) };
  const shown = sections.filter((section) => printing || viewOf(section) === open).map((section) => sectionView(section, layout));
  if (open === report.paperView && !printing) shown.unshift(make("section", {}, make("h2", {}, open), paperView()));
  main.replaceChildren(...shown);
  main.dataset.width = main.clientWidth;
  document.getElementById(focused)?.focus();
}

function closeMenus(outside) {
  for (const menu of filters.querySelectorAll("details[open]")) {
    if (menu.contains(outside)) continue;
    if (menu.contains(document.activeElement)) menu.firstChild.focus();
    menu.open = false;
  }
}

addEventListener("hashchange", render);
addEventListener("resize", () => !printing && Math.abs(main.dataset.width - main.clientWidth) > 20 && render());
addEventListener("click", ({ target }) => closeMenus(target));
addEventListener("keydown", ({ key }) => key === "Escape" && closeMenus(null));
addEventListener("beforeprint", () => render((printing = true)));
addEventListener("afterprint", () => render((printing = false)));
render();
