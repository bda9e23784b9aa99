// Users' text reaches the page only through append(), which never parses it.
const ROWS = 10;
const MEMBERS_AT_ONCE = 240;
const byId = (id) => document.getElementById(id);
const commas = (count) => count.toLocaleString("en-US");
const some = (count, noun) => `${commas(count)} ${noun}${count === 1 ? "" : "s"}`;

function rounded(value) {
  if (typeof value !== "number") return value ?? "";
  const size = Math.abs(value);
  return size >= 100 && size < 1e9 ? commas(Math.round(value)) : String(Number(value.toPrecision(3)));
}

async function unpack(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
}

const { clustering, clusters, property, hasPicks, severalLibraries } = await unpack(byId("packed").textContent);
for (const cluster of clusters) {
  cluster.members = cluster.members.map(
    ([library, id, smiles, value, subcluster, centreOf, similarity, picks, svg, problem], at) =>
      ({ library, id, smiles, value, subcluster, centreOf, similarity, picks, svg, problem, isMedoid: at === 0 }),
  );
}
const clustersById = new Map(clusters.map((cluster) => [cluster.id, cluster]));

function picture(member) {
  const box = element("div", { className: "picture", role: "img", ariaLabel: member.smiles, title: member.smiles });
  if (member.svg) box.innerHTML = member.svg; // made from RDKit's drawing, with its text escaped
  else box.append(element("p", {}, member.problem ?? (member.smiles || "no structure")));
  return box;
}

const collator = new Intl.Collator("en", { numeric: true });

/** Blanks go last in either direction. */
function sortedBy(items, key, descending) {
  const pairs = items.map((item) => [key(item) ?? null, item]);
  pairs.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return (typeof a === "string" ? collator.compare(a, b) : a - b) * (descending ? -1 : 1);
  });
  return pairs.map(([, item]) => item);
}

// The table

const counted = (title, key) => ({ title, key, show: (cluster) => commas(key(cluster)), descending: true });
const measured = (title, key) => ({ title, key, show: (cluster) => rounded(key(cluster)), descending: !property.low });
const commonest = (cluster) => cluster.tally?.commonest[0] ?? [];
const columns = [
  { title: "Cluster", key: (c) => c.id, show: (c) => element("a", { href: `#cluster-${c.id}` }, c.id), isText: true },
  { title: "Medoid", key: (c) => c.members[0].id, show: medoidCell, isText: true },
  counted("Size", (c) => c.size),
  counted("Subclusters", (c) => c.subclusters),
  { title: "iSIM", key: (c) => c.isim, show: (c) => c.isim.toFixed(2), descending: true },
];
if (property?.isNumeric) {
  columns.push(
    measured(`Median ${property.name}`, (c) => c.tally?.quantiles?.[2]),
    measured(property.low ? "Lowest" : "Highest", (c) => c.tally?.quantiles?.[property.low ? 0 : 4]),
    counted("Numbers", (c) => c.tally?.numbers ?? 0),
  );
  if (clusters.some((c) => c.tally?.texts)) columns.push(counted("As text", (c) => c.tally?.texts ?? 0));
} else if (property?.sought) {
  const share = (c) => (c.tally ? c.sought / c.tally.texts : null);
  columns.push(
    counted(property.sought, (c) => c.sought ?? 0),
    { title: "Share", key: share, show: (c) => c.tally && `${Math.round(100 * share(c))}%`, descending: true },
  );
} else if (property) {
  columns.push(
    { title: `Commonest ${property.name}`, key: (c) => commonest(c)[0], show: (c) => commonest(c)[0], isText: true },
    counted("With it", (c) => commonest(c)[1] ?? 0),
  );
}
if (hasPicks) columns.push(counted("Picks", (c) => c.picks));

const view = { column: columns[2], descending: true, query: "", rows: clusters, start: 0 };

function isMatch(member) {
  // The case of a SMILES tells aromatic from aliphatic.
  return member.id.toLowerCase().includes(view.query.toLowerCase()) || member.smiles.includes(view.query);
}

function medoidCell(cluster) {
  const [medoid] = cluster.members;
  const found = view.query && !isMatch(medoid) && cluster.members.find(isMatch);
  const name = element("span", {}, medoid.id, found && element("small", {}, "holds ", element("mark", {}, found.id)));
  return element("div", { className: "medoid-cell" }, picture(medoid), name);
}

function select() {
  const { query } = view;
  const isNamed = (cluster) => String(cluster.id) === query || cluster.members.some((member) => member.id === query);
  const rows = query ? clusters.filter((cluster) => isNamed(cluster) || cluster.members.some(isMatch)) : clusters;
  view.rows = sortedBy(rows, view.column.key, view.descending);
  if (query) view.rows = sortedBy(view.rows, (cluster) => isNamed(cluster) + (String(cluster.id) === query), true);
  showRows(0);
}

function showRows(start) {
  const shown = view.rows.slice(start, start + ROWS);
  view.start = start;
  byId("table").tBodies[0].replaceChildren(
    ...shown.map((cluster) =>
      element(
        "tr",
        { onclick: () => (location.hash = `cluster-${cluster.id}`) },
        ...columns.map((column) => element("td", { className: column.isText ? "" : "n" }, column.show(cluster))),
      ),
    ),
  );
  for (const column of columns) {
    column.header.ariaSort = column === view.column ? (view.descending ? "descending" : "ascending") : null;
  }
  byId("count").textContent = shown.length
    ? `${commas(start + 1)}–${commas(start + shown.length)} of ${some(view.rows.length, "cluster")}`
    : "No cluster matches";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + ROWS >= view.rows.length;
}

for (const column of columns) {
  const onclick = () => {
    view.descending = column === view.column ? !view.descending : Boolean(column.descending);
    view.column = column;
    select();
  };
  column.header = element("th", { className: column.isText ? "" : "n" }, element("button", { onclick }, column.title));
  byId("table").tHead.rows[0].append(column.header);
}
byId("search").oninput = ({ target }) => {
  view.query = target.value.trim();
  select();
};
byId("previous").onclick = () => showRows(view.start - ROWS);
byId("next").onclick = () => showRows(view.start + ROWS);

// A cluster's members

const orders = [
  ["Nearest to the medoid", (member) => member.similarity + member.isMedoid, true],
  ["Subcluster", (member) => member.subcluster - 0.5 * Boolean(member.centreOf), false],
  ["Compound id", (member) => member.id, false],
];
if (property) {
  const key = ({ value }) => (property.isNumeric && typeof value !== "number" ? null : value);
  orders.push([property.name, key, property.isNumeric && !property.low]);
}
byId("order").append(...orders.map(([title]) => element("option", {}, title)));

const nameOf = (member) => (severalLibraries ? `${member.library}: ${member.id}` : member.id);
const tone = (member) => (view.query && isMatch(member) ? "found" : member.isMedoid ? "medoid" : "");

function roleOf({ isMedoid, centreOf, picks }) {
  const role = isMedoid ? "medoid" : centreOf > 1 && `centre of ${commas(centreOf)}`;
  return [role, picks && `in ${picks.join(", ")}`].filter(Boolean).join(", ");
}

function memberTile(member) {
  const facts = [
    !member.isMedoid && `${member.similarity.toFixed(2)} to medoid`,
    byId("order").value === "Subcluster" && `subcluster ${member.subcluster}`,
    member.value !== null && `${property.label}${rounded(member.value)}`,
  ];
  return element(
    "li",
    { className: `tile ${tone(member)}` },
    picture(member),
    element("b", {}, nameOf(member)),
    element("small", {}, ...facts.map((fact) => fact && element("span", {}, fact))),
    roleOf(member) && element("i", {}, roleOf(member)),
  );
}

function memberRow(member) {
  return element(
    "tr",
    { className: tone(member) },
    element("td", {}, element("b", {}, nameOf(member)), element("small", {}, roleOf(member))),
    element("td", { className: "n" }, member.similarity.toFixed(2)),
    element("td", { className: "n" }, member.subcluster),
    property && element("td", { className: "n" }, rounded(member.value)),
    element("td", {}, element("code", {}, member.smiles)),
  );
}

/** Fills `list` a part at a time, and returns the button that adds the next. */
function inParts(list, members, make) {
  const more = element("button", { className: "more" });
  more.onclick = () => {
    list.append(...members.slice(list.children.length, list.children.length + MEMBERS_AT_ONCE).map(make));
    more.hidden = list.children.length === members.length;
    more.textContent = `Show more (${commas(members.length - list.children.length)} left)`;
  };
  more.onclick();
  return more;
}

function partialNote(cluster) {
  const name = clustering.replaceAll("'", "''");
  const query = `SELECT * FROM molclust.members WHERE clustering = '${name}' AND cluster_id = ${cluster.id}`;
  const extent = `This file lists only ${commas(cluster.members.length)} of its ${commas(cluster.size)} members. For all: `;
  return element("p", { className: "partial" }, extent, element("code", {}, query));
}

function showMembers(cluster) {
  const [, key, descending] = orders[byId("order").selectedIndex];
  const members = sortedBy(sortedBy(cluster.members, key, descending), (member) => +(tone(member) === "found"), true);
  const drawn = members.filter((member) => member.svg);
  const undrawn = members.filter((member) => !member.svg);
  const facts = `${some(cluster.size, "member")} in ${some(cluster.subclusters, "subcluster")}, iSIM ${cluster.isim.toFixed(2)}.`;
  const smarts = cluster.substructure && element("code", {}, cluster.substructure);
  const parts = [
    element("p", { className: "lead" }, facts, drawn.length && undrawn.length ? ` ${commas(drawn.length)} drawn, the others listed below.` : ""),
    cluster.members.length < cluster.size && partialNote(cluster),
    smarts && element("details", {}, element("summary", {}, "The common substructure as SMARTS"), smarts),
  ];
  const tiles = element("ul", { className: "tiles six" });
  parts.push(tiles, inParts(tiles, drawn, memberTile));
  if (undrawn.length) {
    const titles = ["Compound", "To medoid", "Subcluster", property?.name, "SMILES"].filter(Boolean);
    const isNumber = (at) => at > 0 && at < titles.length - 1;
    const head = element("tr", {}, ...titles.map((title, at) => element("th", { className: isNumber(at) ? "n" : "" }, title)));
    const body = element("tbody");
    const table = element("table", {}, element("thead", {}, head), body);
    parts.push(element("div", { className: "scroll" }, table), inParts(body, undrawn, memberRow));
  }
  byId("members-title").textContent = `Cluster ${cluster.id}`;
  byId("members-body").replaceChildren(...parts.filter(Boolean));
}

const dialog = byId("members");

function followAddress() {
  const cluster = clustersById.get(Number(location.hash.match(/^#cluster-(\d+)$/)?.[1]));
  if (!cluster) return dialog.close();
  showMembers(cluster);
  if (!dialog.open) dialog.showModal();
  byId("members-body").scrollTop = 0;
  dialog.querySelector(".found")?.scrollIntoView({ block: "nearest" });
}

addEventListener("hashchange", followAddress);
byId("order").onchange = followAddress;
// No element has the id "closed", so the page stays where it is.
const close = () => location.replace("#closed");
byId("close").onclick = dialog.oncancel = close;
dialog.onclick = ({ target }) => target === dialog && close();
addEventListener("beforeprint", () => document.querySelectorAll("main details").forEach((more) => (more.open = true)));

byId("browser").hidden = false;
select();
followAddress();
