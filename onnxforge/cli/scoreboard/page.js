"use strict";
// Names and messages reach the page only as text nodes, never as markup.

const byId = (id) => document.getElementById(id);
const { statuses, gaps, runtimes, cases } = JSON.parse(byId("data").textContent);

const FAILING = ["crash", "timeout", "wrong", "error"];
const BAR_ORDER = ["pass", ...statuses.filter((status) => status !== "pass")];
const ROWS_AT_ONCE = 250;
const GROUPS_OF = {
  operator: (item) => [item.operator],
  dtype: (item) => (item.dtypes.length ? item.dtypes : ["(unknown)"]),
  opset: (item) => [item.opset === null ? "(unknown)" : `opset ${item.opset}`],
};
const compareNames = new Intl.Collator("en", { numeric: true }).compare;
const number = (value) => value.toLocaleString("en");
const countOf = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

let view = "operator";

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function countStatuses(items, column) {
  const counts = Object.fromEntries(statuses.map((status) => [status, 0]));
  for (const { results } of items) if (results[column]) counts[results[column].status] += 1;
  return counts;
}

const countTried = (counts) => Object.values(counts).reduce((a, b) => a + b) - counts.skipped;
const present = (counts) => BAR_ORDER.filter((status) => counts[status]);

function bar(counts) {
  const title = present(counts).map((status) => `${number(counts[status])} ${status}`).join(", ");
  const parts = present(counts).map((status) =>
    element("span", { className: status, style: `flex: ${counts[status]}` }));
  return element("div", { className: "bar", title, role: "img", ariaLabel: title }, ...parts);
}

function pill(result) {
  if (!result) return element("small", {}, "not run");
  return element("span", { className: `pill ${result.status}` }, result.status);
}

function card(runtime, column) {
  const counts = countStatuses(cases, column);
  const tried = countTried(counts);
  // Rounded down, so that 100% means all.
  const share = tried ? `${(Math.floor((1000 * counts.pass) / tried) / 10).toFixed(1)}%` : "–";
  const filterBy = (status) => () => {
    byId("status").value = status;
    byId("runtime").value = column;
    view = "case";
    render();
  };
  const buttons = present(counts).map((status) =>
    element("button", { className: status, onclick: filterBy(status) },
      `${number(counts[status])} ${status}`));
  return element("div", { className: "card" },
    element("h2", { title: `${runtime.name} ${runtime.version}` },
      runtime.name, " ", element("small", {}, runtime.version)),
    element("p", { className: "share" }, share, " ", element("small", {}, `of ${number(tried)} pass`)),
    bar(counts),
    element("div", { className: "counts" }, ...buttons));
}

function chosenResults(item) {
  const column = byId("runtime").value;
  return (column === "" ? item.results : [item.results[column]]).filter(Boolean);
}

function hasStatus(item, wanted) {
  const results = chosenResults(item);
  switch (wanted) {
    case "":
      return true;
    case "failing":
      return results.some(({ status }) => FAILING.includes(status));
    case "changed":
      return results.some(({ was }) => was);
    case "differing":
      return item.results.some((other) => other && other.status !== results[0]?.status);
    default:
      return results.some(({ status }) => status === wanted);
  }
}

function matchingCases() {
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const hasWords = (item) => {
    const messages = chosenResults(item).map(({ message }) => message);
    const text = [item.name, ...item.operators, ...item.dtypes, ...messages].join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  };
  const status = byId("status").value;
  return cases.filter((item) => hasStatus(item, status) && (!words.length || hasWords(item)));
}

// Worst is what crashes, hangs or answers wrongly most often, and then what has most errors.
function sorted(entries, casesOf) {
  const byName = [...entries].sort((a, b) => compareNames(a.name, b.name));
  if (byId("order").value === "name") return byName;
  const keyed = byName.map((entry) => {
    const results = casesOf(entry).flatMap(chosenResults);
    const count = (...wanted) => results.filter(({ status }) => wanted.includes(status)).length;
    const key = [count("crash", "timeout", "wrong"), count("error"), results.length - count("pass")];
    return { entry, key };
  });
  keyed.sort((a, b) => b.key.map((count, i) => count - a.key[i]).find(Boolean) ?? 0);
  return keyed.map(({ entry }) => entry);
}

function groupsOf(items) {
  const groups = new Map();
  for (const item of items) {
    for (const name of GROUPS_OF[view](item)) {
      if (!groups.has(name)) groups.set(name, { name, items: [] });
      groups.get(name).items.push(item);
    }
  }
  const all = sorted(groups.values(), (group) => group.items);
  const isRemainder = (group) => group.name.startsWith("(");
  return [...all.filter((group) => !isRemainder(group)), ...all.filter(isRemainder)];
}

// Thousands of rows would make each keystroke slow, so the last row stands for the rest.
function appendRows(body, entries, makeRow) {
  body.append(...entries.slice(0, ROWS_AT_ONCE).map(makeRow));
  const rest = entries.slice(ROWS_AT_ONCE);
  if (!rest.length) return;
  const label = element("button", {}, `Show more (${number(rest.length)} left)`);
  const more = element("tr", { className: "more" },
    element("th", { colSpan: runtimes.length + 1 }, label));
  more.onclick = () => {
    more.remove();
    appendRows(body, rest, makeRow);
  };
  body.append(more);
}

function caseRow(item) {
  const className = view === "case" ? "case" : "case nested";
  return element("tr", { className, onclick: () => showDetails(item) },
    element("th", { scope: "row" }, element("button", {}, item.name)),
    ...item.results.map((result) => element("td", {}, pill(result))));
}

function groupBody(group) {
  const toggle = element("button", { ariaExpanded: "false" }, group.name);
  const cells = runtimes.map((_, column) => {
    const counts = countStatuses(group.items, column);
    const tally = element("small", {}, `${counts.pass}/${countTried(counts)}`);
    return element("td", {}, element("div", { className: "tally" }, bar(counts), tally));
  });
  const row = element("tr", { className: "group" }, element("th", { scope: "row" }, toggle), ...cells);
  const body = element("tbody", {}, row);
  row.onclick = () => {
    const opening = toggle.ariaExpanded === "false";
    toggle.ariaExpanded = String(opening);
    if (opening) appendRows(body, sorted(group.items, (item) => [item]), caseRow);
    else while (row.nextSibling) row.nextSibling.remove();
  };
  return body;
}

function showDetails(item) {
  const opset = item.opset === null ? "" : `opset ${item.opset}`;
  const facts = [item.operators.join(", "), item.dtypes.join(", "), opset];
  byId("case-name").textContent = item.name;
  byId("case-facts").textContent = facts.filter(Boolean).join(" · ");
  byId("case-results").replaceChildren(...runtimes.map((runtime, column) => {
    const result = item.results[column];
    const was = element("small", {}, result?.was ? `was ${result.was}` : "");
    const section = element("section", {},
      element("h3", {}, runtime.name, " ", pill(result), " ", was));
    if (result?.message) section.append(element("pre", { className: "message" }, result.message));
    if (result?.status !== "pass") {
      section.append(element("pre", { className: "command" }, `${item.command} ${runtime.flags}`));
    }
    return section;
  }));
  byId("details").showModal();
}

function render() {
  const items = matchingCases();
  let heading;
  for (const button of byId("views").children) {
    button.ariaPressed = String(button.value === view);
    if (button.value === view) heading = button.textContent;
  }
  byId("shown").textContent = items.length
    ? `${number(items.length)} of ${countOf(cases.length, "case")}. Click a row for more.`
    : "No case matches.";
  const headers = [heading, ...runtimes.map(({ name }) => name)];
  const table = element("table", { style: `--runtimes: ${runtimes.length}` },
    element("thead", {},
      element("tr", {}, ...headers.map((text) => element("th", { scope: "col" }, text)))));
  if (view === "case") appendRows(table.createTBody(), sorted(items, (item) => [item]), caseRow);
  else table.append(...groupsOf(items).map(groupBody));
  byId("board").replaceChildren(table);
}

function start() {
  const results = cases.flatMap((item) => item.results).filter(Boolean);
  const occurring = statuses.filter((status) => results.some((result) => result.status === status));
  const removeOption = (value) => byId("status").querySelector(`[value=${value}]`).remove();
  if (!results.some(({ was }) => was)) removeOption("changed");
  if (runtimes.length < 2) removeOption("differing");
  byId("status").append(...occurring.map((status) => new Option(status, status)));
  byId("runtime").append(...runtimes.map(({ name }, column) => new Option(`In ${name}`, column)));
  byId("runtime").hidden = runtimes.length < 2;
  byId("extent").textContent = `${countOf(cases.length, "case")} in ${countOf(runtimes.length, "runtime")}`;
  byId("gaps").append(...gaps.map((gap) => element("p", { className: "gap" }, gap)));
  byId("runtimes").append(...runtimes.map(card));
  byId("details").onclick = ({ currentTarget: dialog, target, clientX: x, clientY: y }) => {
    const { left, right, top, bottom } = dialog.getBoundingClientRect();
    if (target === dialog && (x < left || x > right || y < top || y > bottom)) dialog.close();
  };
  byId("controls").oninput = render;
  byId("controls").onsubmit = (event) => event.preventDefault();
  for (const button of byId("views").children) {
    button.onclick = () => {
      view = button.value;
      render();
    };
  }
  render();
}

start();
