"use strict";
// Names come from the model, so they reach the page only through textContent and fillText.
const byId = (id) => document.getElementById(id);
const plan = JSON.parse(byId("data").textContent);
const MARGIN = { left: 78, right: 12, top: 26, bottom: 22 };
const MOST_ROWS = 50;

let profile = null;
let view = null; // The steps [x0, x1) and offsets [y0, y1) on show.
let matches = null; // The regions that the search finds, or null if there is no search.
let hovered = null;
let isDrawPending = false;

function formatBytes(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const unit = bytes < 1024 ? 0 : Math.floor(Math.log2(bytes) / 10);
  return `${Number((bytes / 1024 ** unit).toFixed(2))} ${units[unit]}`;
}

function append(parent, tag, text = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  return element;
}

// A canvas's mapping between pixels, and steps and bytes.
function axesOf(canvas, y0, y1) {
  const width = canvas.clientWidth - MARGIN.left - MARGIN.right;
  const height = canvas.clientHeight - MARGIN.top - MARGIN.bottom;
  const { x0, x1 } = view;
  return {
    width, height, y0, y1,
    x: (step) => MARGIN.left + ((step - x0) / (x1 - x0)) * width,
    y: (bytes) => MARGIN.top + (1 - (bytes - y0) / (y1 - y0)) * height,
    step: (x) => x0 + ((x - MARGIN.left) / width) * (x1 - x0),
    bytes: (y) => y0 + (1 - (y - MARGIN.top) / height) * (y1 - y0),
  };
}
const mapAxes = () => axesOf(byId("map"), view.y0, view.y1);
const curveAxes = () => axesOf(byId("curve"), 0, Math.max(profile.arena, 1));

// Clears the canvas, draws its axes, and clips to the plot.
function beginChart(canvas, axes, title, color) {
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = canvas.clientHeight * devicePixelRatio;
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "600 12px system-ui, sans-serif";
  pen.fillStyle = color("text");
  pen.fillText(title, MARGIN.left, MARGIN.top - 8);
  pen.font = "12px system-ui, sans-serif";
  pen.textAlign = "right";
  const byteStride = 2 ** Math.max(0, Math.ceil(Math.log2(((axes.y1 - axes.y0) * 36) / axes.height)));
  for (let tick = Math.ceil(axes.y0 / byteStride) * byteStride; tick <= axes.y1; tick += byteStride) {
    pen.fillStyle = color("grid");
    pen.fillRect(MARGIN.left, axes.y(tick), axes.width, 1);
    pen.fillStyle = color("faint");
    pen.fillText(formatBytes(tick), MARGIN.left - 6, axes.y(tick) + 4);
  }
  pen.fillText("step", MARGIN.left - 16, MARGIN.top + axes.height + 16);
  pen.textAlign = "center";
  const rough = Math.max(1, ((view.x1 - view.x0) * 80) / axes.width);
  const power = 10 ** Math.floor(Math.log10(rough));
  const stepStride = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
  for (let tick = Math.ceil(view.x0 / stepStride) * stepStride; tick + 0.5 < view.x1; tick += stepStride) {
    pen.fillText(tick, axes.x(tick + 0.5), MARGIN.top + axes.height + 16);
  }
  pen.textAlign = "left";
  return pen;
}

function clipToPlot(pen, axes) {
  pen.beginPath();
  pen.rect(MARGIN.left, MARGIN.top - 1, axes.width, axes.height + 1);
  pen.clip();
}

function kindOf(region) {
  if (region.first <= profile.peakStep && profile.peakStep <= region.last) return "peak";
  return ["workspace", "own"][region.members.length] ?? "shared";
}

function rectangleOf(item, axes) {
  const left = axes.x(item.first);
  const top = axes.y(item.offset + item.bytes);
  return [left, top, axes.x(item.last + 1) - left, axes.y(item.offset) - top];
}

function drawRegion(pen, region, axes, color) {
  const [left, top, width, height] = rectangleOf(region, axes);
  const least = matches?.has(region) ? 2 : 0.4;
  pen.globalAlpha = matches && !matches.has(region) ? 0.15 : 1;
  pen.fillStyle = color(kindOf(region));
  pen.fillRect(left, top, Math.max(width, least), Math.max(height, least));
  if (width < 4 || height < 4) return;
  pen.strokeStyle = color("page");
  pen.strokeRect(left, top, width, height);
  // Where each tensor of a shared region begins.
  pen.setLineDash([2, 3]);
  for (const member of width > 12 * region.members.length ? region.members.slice(1) : []) {
    const [x, y, , memberHeight] = rectangleOf(member, axes);
    pen.strokeRect(x, y, 0, memberHeight);
  }
  pen.setLineDash([]);
  const start = Math.max(left, MARGIN.left);
  const letters = Math.floor((left + width - start - 8) / 6.6);
  if (letters < 7 || height < 16) return;
  const name = region.members[0]?.name ?? "workspace";
  pen.fillStyle = "#10202f";
  pen.fillText(name.length > letters ? `${name.slice(0, letters - 1)}…` : name, start + 4, Math.max(top, MARGIN.top) + 13);
}

function drawMap(color) {
  const axes = mapAxes();
  const pen = beginChart(byId("map"), axes, "Arena offset", color);
  clipToPlot(pen, axes);
  for (const region of profile.regions) {
    if (region.last + 1 > view.x0 && region.first < view.x1) drawRegion(pen, region, axes, color);
  }
  if (!hovered) return;
  pen.globalAlpha = 1;
  pen.lineWidth = 2;
  pen.strokeStyle = color("text");
  pen.strokeRect(...rectangleOf(hovered, axes));
}

function drawCurve(color) {
  const axes = curveAxes();
  const pen = beginChart(byId("curve"), axes, "Live bytes", color);
  pen.fillStyle = color("bound");
  pen.textAlign = "right";
  pen.fillText(`lower bound ${formatBytes(profile.bound)}`, MARGIN.left + axes.width, MARGIN.top - 8);
  clipToPlot(pen, axes);
  // One column per pixel, at the highest step in it, so that no peak is lost.
  for (let x = MARGIN.left; x < MARGIN.left + axes.width; ++x) {
    let highest = 0;
    for (let step = Math.floor(axes.step(x)); step < axes.step(x + 1); ++step) highest = Math.max(highest, profile.live[step] ?? 0);
    pen.fillStyle = color("area");
    pen.fillRect(x, axes.y(highest), 1, axes.y(0) - axes.y(highest));
    pen.fillStyle = color("own");
    pen.fillRect(x, axes.y(highest), 1, 1.5);
  }
  pen.strokeStyle = color("bound");
  pen.setLineDash([5, 3]);
  pen.beginPath();
  pen.moveTo(MARGIN.left, axes.y(profile.bound));
  pen.lineTo(MARGIN.left + axes.width, axes.y(profile.bound));
  pen.stroke();
}

function draw() {
  isDrawPending = false;
  const style = getComputedStyle(document.documentElement);
  const colors = {};
  const color = (name) => (colors[name] ??= style.getPropertyValue(`--${name}`));
  drawMap(color);
  drawCurve(color);
}

function requestDraw() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

function setView({ x0 = 0, x1 = Infinity, y0 = 0, y1 = Infinity }) {
  const fit = (low, high, limit, least) => {
    const size = Math.min(Math.max(high - low, least), limit);
    const start = Math.min(Math.max(low, 0), limit - size);
    return [start, start + size];
  };
  [x0, x1] = fit(x0, x1, profile.live.length, 4);
  [y0, y1] = fit(y0, y1, Math.max(profile.arena, 1), 256);
  view = { x0, x1, y0, y1 };
  requestDraw();
}

function zoomTo(region) {
  const steps = Math.max(12, (region.last - region.first) / 2);
  const bytes = 20 * region.bytes;
  hovered = region;
  setView({ x0: region.first - steps, x1: region.last + 1 + steps, y0: region.offset - bytes, y1: region.offset + bytes });
  byId("map").scrollIntoView({ block: "nearest" });
}

function describeRegion(region, step) {
  const alive = region.members.filter((member) => member.first <= step && step <= member.last);
  const lines = (alive.length ? alive : region.members).slice(0, 4).map((member) =>
    [member.name, `${member.type}, ${formatBytes(member.bytes)} at offset ${member.offset}, steps ${member.first} to ${member.last}`, member.relation].filter(Boolean).join("\n"));
  if (region.members.length > 1) lines.push(`${region.members.length} tensors share these ${formatBytes(region.bytes)}`);
  return lines.length ? lines : [`workspace, ${formatBytes(region.bytes)}`];
}

function showTooltip(event, axes, findsRegions) {
  const step = Math.floor(axes.step(event.offsetX));
  const offset = axes.bytes(event.offsetY);
  const isUnder = (region) => region.first <= step && step <= region.last && region.offset <= offset && offset < region.offset + region.bytes;
  hovered = findsRegions ? profile.regions.find(isUnder) : null;
  const tooltip = byId("tooltip");
  tooltip.hidden = step < Math.floor(view.x0) || step >= view.x1;
  const stepLine = `step ${step}, ${profile.steps[step] ?? "no node"}: ${formatBytes(profile.live[step] ?? 0)} live`;
  tooltip.textContent = [...(hovered ? describeRegion(hovered, step) : []), stepLine].join("\n\n");
  tooltip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - 560))}px`;
  tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight - 4)}px`;
  requestDraw();
}

function listenTo(canvas, currentAxes, isMap) {
  canvas.addEventListener("wheel", (event) => {
    event.preventDefault();
    const axes = currentAxes();
    const factor = Math.exp((event.deltaY || event.deltaX) * (event.deltaMode ? 0.06 : 0.002));
    const [low, high, centre] = event.shiftKey && isMap ? ["y0", "y1", axes.bytes(event.offsetY)] : ["x0", "x1", axes.step(event.offsetX)];
    setView({ ...view, [low]: centre + (view[low] - centre) * factor, [high]: centre + (view[high] - centre) * factor });
  }, { passive: false });
  canvas.addEventListener("pointermove", (event) => {
    const axes = currentAxes();
    if (!event.buttons) return showTooltip(event, axes, isMap);
    const steps = axes.step(0) - axes.step(event.movementX);
    const bytes = isMap ? axes.bytes(0) - axes.bytes(event.movementY) : 0;
    setView({ x0: view.x0 + steps, x1: view.x1 + steps, y0: view.y0 + bytes, y1: view.y1 + bytes });
  });
  canvas.addEventListener("pointerleave", () => {
    byId("tooltip").hidden = true;
    hovered = null;
    requestDraw();
  });
  canvas.addEventListener("dblclick", () => setView({}));
}

// Each row is { bytes, name, detail, region }; one without a region is not in the arena.
function fillTable(section, title, rows) {
  section.querySelector("h2").textContent = title;
  const table = section.querySelector("table");
  table.replaceChildren();
  for (const { bytes, name, detail, region } of rows.slice(0, MOST_ROWS)) {
    const row = append(table, "tr");
    append(row, "td", region ? formatBytes(bytes) : "dynamic");
    append(row, "td", name);
    append(row, "td", detail).className = "detail";
    if (!region) continue;
    row.tabIndex = 0;
    row.onclick = () => zoomTo(region);
    row.onkeydown = (event) => event.key === "Enter" ? zoomTo(region) : undefined;
  }
  if (rows.length > MOST_ROWS) append(append(table, "tr"), "td", `and ${rows.length - MOST_ROWS} more`);
}

function search() {
  const query = byId("search").value.trim().toLowerCase();
  const isWanted = (name) => query !== "" && name.toLowerCase().includes(query);
  const rows = [
    ...profile.regions.flatMap((region) => region.members.filter((member) => isWanted(member.name)).map((member) => ({ ...member, detail: member.type, region }))),
    ...profile.dynamic.flatMap(({ cause, names }) => names.filter(isWanted).map((name) => ({ name, detail: cause }))),
  ];
  matches = query ? new Set(rows.map((row) => row.region)) : null;
  byId("matches").hidden = !query;
  fillTable(byId("matches"), `${rows.length} matching`, rows);
  requestDraw();
}

function showFigures() {
  const gap = (100 * (profile.arena - profile.bound)) / profile.bound;
  const figures = {
    Arena: formatBytes(profile.arena),
    "Lower bound": formatBytes(profile.bound),
    Packing: profile.optimal ? "optimal" : `${gap.toFixed(2)}% over`,
    "Without reuse": formatBytes(profile.noReuse),
    ...(profile.folded ? { Folded: formatBytes(profile.folded) } : {}),
    Steps: profile.steps.length,
    Features: plan.features.join(", ") || "none",
  };
  byId("figures").replaceChildren();
  for (const [label, value] of Object.entries(figures)) {
    const pair = append(byId("figures"), "div");
    append(pair, "dt", label);
    append(pair, "dd", value);
  }
}

function showProfile(index) {
  profile = plan.profiles[index];
  hovered = null;
  setView({});
  showFigures();
  const holders = profile.peak.map((holder) => ({ ...holder, region: profile.regions[holder.region], bytes: profile.regions[holder.region].bytes }));
  fillTable(byId("peak"), `Live at the peak: step ${profile.peakStep}, ${profile.steps[profile.peakStep] ?? "no node"}`, holders);
  byId("stages").hidden = !profile.stages;
  byId("stages").querySelector("pre").textContent = profile.stages;
  const dynamic = byId("dynamic");
  dynamic.hidden = profile.dynamic.length === 0;
  dynamic.querySelector("h2").textContent = "Dynamic tensors, by cause";
  dynamic.querySelector("div").replaceChildren();
  for (const { cause, names } of profile.dynamic) {
    const details = append(dynamic.querySelector("div"), "details");
    append(details, "summary", `${cause} (${names.length})`);
    append(details, "p", names.join(", "));
  }
  search();
}

plan.profiles.forEach((each, index) => append(byId("profile"), "option", each.dims || `profile ${index}`));
byId("profile").hidden = plan.profiles.length === 1 && !plan.profiles[0].dims;
byId("profile").selectedIndex = plan.largest;
byId("profile").onchange = (event) => showProfile(event.target.selectedIndex);
byId("search").oninput = search;
byId("reset").onclick = () => setView({});
byId("to-peak").onclick = () => setView({ x0: profile.peakStep - 20, x1: profile.peakStep + 21 });
addEventListener("resize", requestDraw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", requestDraw);
listenTo(byId("map"), mapAxes, true);
listenTo(byId("curve"), curveAxes, false);
showProfile(plan.largest);
draw();
