// The header, the details and the keys. Names from the trace only ever become text nodes.

const timeline = new Timeline();
const arena = new ArenaPanel();
const graph = new GraphPanel();
const details = document.getElementById("details");
const runList = document.getElementById("runs");

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

const tableRow = (...cells) => element("tr", ...cells.map((cell) => element("td", cell)));
const errorText = (text) => Object.assign(element("p", text), { className: "error" });

function showOverview() {
  const slowest = actors.filter((actor) => actor.node).sort((a, b) => b.time - a.time);
  const total = slowest.reduce((sum, actor) => sum + actor.time, 0) || 1;
  const rows = slowest.slice(0, 50).map((actor) => Object.assign(
    tableRow(`${(100 * actor.time / total).toFixed(1)}%`,
             [actor.place, actor.label].filter(Boolean).join(": "), formatTime(actor.time)),
    { className: "link", onclick: () => chooseSlowest((message) => message.actor === actor) }));
  const failures = runs.filter((run) => run.error).slice(0, 5)
    .map((run) => errorText(`run ${run.id}: ${run.error}`));
  details.replaceChildren(element("h2", "Slowest actors"), ...failures, element("table", ...rows));
}

function showMessage(message) {
  const { actor, cause, run } = message;
  const sender = cause?.actor.name ?? (message.kind === "admit" ? "the caller" : "a lost message");
  const notes = [
    `Run ${run.id}: ${message.kind} from ${sender}.`,
    `Waited ${formatTime(message.start - message.sent)}, then ` +
      (message.outcome === "done" ? "took" : `${message.outcome} in`) +
      ` ${formatTime(duration(message))} on worker ${message.worker}` +
      (message.critical ? ", on the critical path." : "."),
  ];
  const rows = message.tensors.map(([output, name, type, bytes, offset]) =>
    tableRow(output ? "out" : "in", name, type,
             formatBytes(bytes) + (offset === null ? "" : ` at ${offset}`)));
  const fused = actor.node?.fused.length ? [`Fused with ${actor.node.fused.join(", ")}.`] : [];
  details.replaceChildren(
    element("h2", actor.name), ...notes.map((note) => element("p", note)),
    ...(run.error ? [errorText(run.error)] : []), element("table", ...rows),
    ...fused.map((note) => element("p", note)));
}

function choose(message) {
  view.chosen = message;
  if (message) {
    view.model = message.run.model;
    timeline.reveal(message);
    graph.reveal(message);
    showMessage(message);
  } else {
    showOverview();
  }
  redraw();
}

// It prefers those that are on show.
function chooseSlowest(wanted) {
  const all = messages.filter(wanted);
  const shown = all.filter((message) => message.end >= view.start && message.start <= view.end);
  choose(greatest(shown.length ? shown : all, duration));
}

function chooseRun(run) {
  if (run) view.model = run.model;
  runList.value = runs.indexOf(run);
  fitTime(run ?? wholeTrace);
}

function fillHeader() {
  document.title = `${trace.file}: Troupe trace`;
  document.getElementById("title").textContent = trace.file;
  const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;
  document.getElementById("summary").textContent = [
    trace.models.length === 1 ? fileName(trace.models[0]) : count(trace.models.length, "model"),
    count(runs.length, "run"),
    count(messages.length, "message"),
    `peak arena ${formatBytes(greatest(runs, (run) => run.peak)?.peak ?? 0)}`,
    trace.dropped && count(trace.dropped, "dropped event"),
    trace.cut && "cut short",
  ].filter(Boolean).join(" · ");

  // Failures and slow runs first.
  const ranked = runs.map((run, position) => ({ run, position })).sort((a, b) =>
    Boolean(b.run.error) - Boolean(a.run.error) || duration(b.run) - duration(a.run));
  runList.append(new Option("All runs", -1), ...ranked.slice(0, 500).map(({ run, position }) =>
    new Option(`${run.label}, ${run.error ? "failed" : formatTime(duration(run))}`, position)));
  runList.onchange = () => chooseRun(runs[runList.value]);
  document.getElementById("search").oninput = (event) => {
    timeline.filter(event.target.value);
    redraw();
  };
}

onkeydown = (event) => {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey) return;
  const { chosen } = view;
  const zoom = (factor) => timeline.zoom(factor, (GUTTER + timeline.width) / 2);
  const effects = () => messages.filter((message) => message.cause === chosen);
  const keys = {
    "+": () => zoom(1.5),
    "=": () => zoom(1.5),
    "-": () => zoom(1 / 1.5),
    f: () => fitTime(chosen ?? wholeTrace),
    Escape: () => choose(),
    ArrowLeft: () => choose(chosen?.cause ?? chosen),
    ArrowRight: () => choose(greatest(effects(), (message) => message.critical) ?? chosen),
  };
  keys[event.key]?.();
};

fillHeader();
chooseRun();
choose();
