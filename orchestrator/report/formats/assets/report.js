const PAGE = 50;
const TAGS = ["span", "del", "ins"];
const [REMOVED, ADDED] = [1, 2];
const byId = id => document.getElementById(id);
const examples = JSON.parse(byId("data").textContent);
const selects = [...document.querySelectorAll("#filters select")];
const [form, search, list, more] = ["filters", "search", "list", "more"].map(byId);
let matching = [];
// What is shown. It is kept in the browser's history, so that Back and a reload bring it back.
let view = { chosen: {}, words: "", example: null, count: PAGE, top: null };

// Users' text goes in through textContent alone, so it never becomes markup.
function element(tag, text) {
  const made = document.createElement(tag);
  made.textContent = text;
  return made;
}

function paragraph(runs, lead) {
  const made = element("p", lead);
  for (const [kind, words] of runs) made.append(element(TAGS[kind], words), " ");
  return made;
}

// The words before and after the change, with those that were cut from a long text.
function searchable(one) {
  const runs = [...one.text, ...(one.output ?? [])];
  return (one.searchable ??= [...runs.map(run => run[1]), one.unshown].join(" ").toLowerCase());
}

function compareButton(one) {
  const button = Object.assign(element("button", "compare"), { className: "link" });
  button.addEventListener("click", () => {
    history.replaceState({ ...view, top: scrollY }, "");
    show({ ...view, example: one.example, top: null }, "pushState");
    byId("examples").scrollIntoView();
  });
  return button;
}

function fill() {
  const sections = selects[0].options.length - 1;
  for (const one of matching.slice(list.children.length, view.count)) {
    const seed = one.seed === null ? "" : `seed ${one.seed}`;
    const facts = [seed, sections > 1 ? one.section : "", one.attack, one.outcome, one.note];
    const heading = element("small", ` · ${facts.filter(Boolean).join(" · ")}`);
    heading.prepend(element("b", one.method));
    if (view.example === null) heading.append(" · ", compareButton(one));
    const item = document.createElement("li");
    item.append(heading, paragraph(one.text, ""));
    if (one.output) item.append(paragraph(one.output, "Summary: "));
    list.append(item);
  }
  more.hidden = list.children.length >= matching.length;
}

function show(next, remember = "replaceState") {
  view = next;
  history[remember](view, "");
  for (const select of selects) select.value = view.chosen[select.name] ?? "";
  if (search.value !== view.words) search.value = view.words;
  const words = view.words.toLowerCase().match(/\S+/g) ?? [];
  const passes = one =>
    selects.every(select => !select.value || one[select.name] === select.value) &&
    words.every(word => searchable(one).includes(word));
  if (view.example === null) {
    matching = examples.filter(passes);
  } else {
    const same = examples.filter(one => one.example === view.example);
    const attacks = same.map(one => one.attack);
    matching = same.sort((a, b) => attacks.indexOf(a.attack) - attacks.indexOf(b.attack));
  }
  form.hidden = view.example !== null;
  byId("one").hidden = view.example === null;
  byId("count").textContent = `${matching.length.toLocaleString("en")} matching`;
  list.replaceChildren();
  fill();
  if (view.top !== null) scrollTo(0, view.top);
}

function showMore() {
  view = { ...view, count: view.count + PAGE, top: null };
  history.replaceState(view, "");
  fill();
}

function filter() {
  const chosen = Object.fromEntries(selects.map(select => [select.name, select.value]));
  show({ chosen, words: search.value, example: null, count: PAGE, top: null });
}

for (const select of selects) {
  const values = [...new Set(examples.map(one => one[select.name]))];
  select.append(new Option("all", ""), ...values.map(value => new Option(value, value)));
  select.parentElement.hidden = select.name === "section" && values.length === 1;
  if (select.name === "outcome" && values.includes("succeeded")) view.chosen.outcome = "succeeded";
  select.addEventListener("change", filter);
}
search.addEventListener("input", filter);
form.addEventListener("submit", event => event.preventDefault());
more.addEventListener("click", showMore);
byId("all").addEventListener("click", () => show({ ...view, example: null }, "pushState"));
addEventListener("popstate", () => show(history.state ?? view));
show(history.state ?? view);
