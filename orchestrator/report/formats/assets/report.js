const PAGE = 50;
const TAGS = ["span", "del", "ins"];
const examples = JSON.parse(document.getElementById("data").textContent);
const selects = [...document.querySelectorAll("#filters select")];
const list = document.getElementById("list");
const more = document.getElementById("more");
let matching = [];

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

function showMore() {
  for (const one of matching.slice(list.children.length, list.children.length + PAGE)) {
    const item = document.createElement("li");
    const facts = [one.method, `seed ${one.seed}`, one.attack, one.outcome, one.note];
    item.append(element("small", facts.join(" · ")), paragraph(one.text, ""));
    if (one.output) item.append(paragraph(one.output, "Summary: "));
    list.append(item);
  }
  more.hidden = list.children.length >= matching.length;
}

function filter() {
  matching = examples.filter(one => selects.every(s => !s.selectedIndex || one[s.name] === s.value));
  document.getElementById("count").textContent = `${matching.length} matching`;
  list.replaceChildren();
  showMore();
}

for (const select of selects) {
  const values = [...new Set(examples.map(one => one[select.name]))];
  select.append(new Option("all"), ...values.map(value => new Option(value, value)));
  if (select.name === "outcome") select.selectedIndex = values.indexOf("succeeded") + 1;
  select.addEventListener("change", filter);
}
more.addEventListener("click", showMore);
filter();
