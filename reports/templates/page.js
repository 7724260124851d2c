// The filters, the tabs, and the sections of the open tab. Printing shows every tab.

const [filters, nav, main] = ["#filters", "nav", "main"].map((selector) => document.querySelector(selector));
const viewOf = (section) => section.view || section.title;
const keyOf = (view) => view.toLowerCase().replace(/\W+/g, " ").trim().replaceAll(" ", "-");
const unfolded = new Set();
const places = new Map();
let printing = false;

function choose(changes) {
  history.pushState(null, "", addressWith(changes));
  render();
}

function select(label, kind, options, chosen) {
  // A key may name another model on another dataset.
  const onchange = ({ target }) => choose({ [kind]: [target.value], ...(kind === "dataset" && { defense: [] }) });
  const entries = options.map(({ key, name, models }) => make("option", { value: key, selected: key === chosen }, `${name}: ${models}`));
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
  const clear = button("Show all", () => choose({ defense: [], attack: [], eps: [], variants: null }), { id: "clear" });
  const plain = button("Hide variants", () => choose({ variants: "hidden" }), { id: "plain" });
  const datasets = report.datasets.length > 0 && select("Dataset", "dataset", report.datasets, dataset.key);
  filters.replaceChildren(...[datasets, ...Object.keys(FILTERS).map(menu), plain, clear, searchView()].filter(Boolean));
  filters.dataset.of = dataset.key;
}

// The browser's own search sees only the open view. This one finds models, tables and figures anywhere.
function searchView() {
  const hits = make("div", { class: "hits" });
  const oninput = ({ target }) => {
    const plain = (text) => text.toLowerCase().replaceAll("-", "");
    const words = plain(target.value).split(/\s+/).filter(Boolean);
    const found = words.length ? searchable().filter(({ text }) => words.every((word) => plain(text).includes(word))) : [];
    const link = ({ text, to, id }) =>
      button(text, () => {
        target.value = "";
        hits.replaceChildren();
        unfolded.add(id);
        choose({ defense: [], attack: [], eps: [], ranking: [], variants: null, ...to });
        document.getElementById(id)?.scrollIntoView();
      });
    hits.replaceChildren(...found.slice(0, 12).map(link), ...(words.length && !found.length ? ["Nothing matches."] : []));
  };
  return make("search", {}, make("input", { type: "search", id: "search", placeholder: "Search", "aria-label": "Search", oninput }), hits);
}

function searchable() {
  const items = report.sections.flatMap((section) =>
    section.items.map(({ about = {}, caption, name, rows }) => ({
      text: `${section.title}: ${caption}`,
      id: `${rows ? "table" : "figure"}-${name}`,
      to: { view: keyOf(viewOf(section)), dataset: about.dataset?.slice(0, 1) ?? choice.dataset, ranking: about.ranking },
    })),
  );
  const models = report.datasets.flatMap(({ key, name, defense }) =>
    defense.map((model) => ({ text: `${model.name}, on ${name}`, to: { view: null, dataset: [key], defense: [model.key] } })),
  );
  return [...items, ...models];
}

function updateFilters() {
  if (filters.dataset.of !== dataset.key) buildFilters();
  for (const box of filters.querySelectorAll("[type=checkbox]")) box.checked = choice[box.name].includes(box.value);
  for (const menu of filters.querySelectorAll("details")) {
    const chosen = choice[menu.id].map((key) => dataset[menu.id].find((each) => each.key === key).name ?? key);
    menu.querySelector("b").textContent = chosen.length > 2 ? `${chosen.length} of ${dataset[menu.id].length}` : chosen.join("; ") || (menu.id === "defense" && choice.variants ? "no variants" : "all");
  }
  filters.querySelector("#clear").hidden = !isFiltered();
  filters.querySelector("#plain").hidden = shownDefenses().length > 0 || !dataset.defense.some((each) => each.variant);
}

function listView({ lead, parts, text }) {
  if (parts.length <= 6 || printing) return make("p", { class: "notes" }, `${text}.`);
  return make("details", { class: "notes" }, make("summary", {}, `${lead}${parts.length} models.`), `${text.slice(lead.length)}.`);
}

function itemView(item, layout) {
  const caveats = footnotesOf(item).map((mark) => [" ", make("span", { class: "caveat" }, `${mark.sign} ${mark.name}`)]);
  const caption = [item.caption.replaceAll("+", "+\u200b"), caveats];
  const id = `${item.rows ? "table" : "figure"}-${item.name}`;
  const body = [
    (item.rows ? tableView : figureView)(item, layout),
    make("p", { class: item.prose ? "advice" : "notes" }, item.notes.map((note) => make("span", { class: classes({ marked: item.prose || note[1] === "\u00a0" }) }, note + " "))),
    (item.lists ?? []).map(listView),
    exportsOf(item),
  ];
  const isShortNow = item.about?.ranking && item.isPartial && item.rows?.length <= 3; // The gaps of a few chosen models.
  if (!item.folded || isShortNow) return make("figure", { id }, make("figcaption", {}, caption), body);
  const ontoggle = ({ target }) => printing || unfolded[target.open ? "add" : "delete"](id);
  return make("details", { id, open: printing || unfolded.has(id), ontoggle }, make("summary", {}, caption), body);
}

// The verdict, the ranking beside its figure, and their terms.
function answerView(section, layout) {
  const [table, ...rest] = section.items;
  const [figure, terms] = [rest.find((item) => item.panels), rest.findLast((item) => item.rows)];
  const others = rest.filter((item) => item.rows && item !== terms);
  const beside = figure && layout.pixels >= 1150;
  const options = dataset.ranking.filter(({ key }) => section.rankings.includes(key));
  const term = ({ cells }) => make("div", {}, make("dt", {}, cells[0].text), " ", make("dd", {}, cells[1].text));
  return [
    table.ranking.verdict && make("p", { class: "verdict" }, table.ranking.verdict),
    options.length > 1 && select("Ranked by", "ranking", options, section.ranking),
    make(
      "div",
      { class: classes({ answer: true, beside }) },
      itemView(table, layout),
      figure && itemView(figure, beside ? { ...layout, pixels: 420 } : layout),
      make("div", {}, others.map((item) => itemView(item, layout)), make("dl", { class: "terms", "aria-label": terms.caption }, terms.rows.map(term))),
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
  const [focused, left] = [document.activeElement.id, main.dataset.view];
  places.set(left, { ...places.get(left), scroll: scrollY });
  document.querySelector("dialog").close();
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
  main.dataset.view = `${dataset.key} ${open}`;
  for (const item of main.querySelectorAll("figure, details[id]")) {
    item.querySelectorAll("a, button, summary").forEach((stop, n) => (stop.id = `${item.id}--${n}`));
  }
  // Coming back to a view, by anything but its tab, returns to where the reader was in it.
  const place = places.get(main.dataset.view);
  const isBack = left !== main.dataset.view && focused !== `tab-${keyOf(open)}` && focused !== "dataset";
  document.getElementById((isBack && place?.focus) || focused)?.focus({ preventScroll: true });
  if (isBack || left === main.dataset.view) scrollTo(0, place?.scroll ?? 0);
}

function closeMenus(outside) {
  for (const menu of filters.querySelectorAll("details[open]")) {
    if (menu.contains(outside)) continue;
    if (menu.contains(document.activeElement)) menu.firstChild.focus();
    menu.open = false;
  }
}

history.scrollRestoration = "manual";
main.addEventListener("focusin", ({ target }) => places.set(main.dataset.view, { focus: target.id }));
addEventListener("hashchange", render);
addEventListener("resize", () => !printing && Math.abs(main.dataset.width - main.clientWidth) > 20 && render());
addEventListener("click", ({ target }) => closeMenus(target));
addEventListener("keydown", ({ key }) => key === "Escape" && closeMenus(null));
addEventListener("beforeprint", () => render((printing = true)));
addEventListener("afterprint", () => render((printing = false)));
render();
