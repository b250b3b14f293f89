// The trace, and what is chosen in it. Times are nanoseconds from the start of the first run.
// Tables refer to each other by position, with -1 for nothing. Messages and buffers arrive as flat
// lists of numbers, a row after a row.

const trace = JSON.parse(document.getElementById("trace").textContent);
const KINDS = ["admit", "inputs", "fork", "join", "release", "reply"];
const OUTCOMES = ["done", "failed", "skipped"];
const PALETTE = ["#5b8fd9", "#f0a23c", "#54b084", "#a982d6", "#45b5c4", "#d983b0", "#a5b04a"];
const INK = "#1d2430";
const GREY = "#aab2bf";
const RED = "#d63a3f";

function rowsOf(numbers, width, make) {
  const rows = [];
  for (let i = 0; i < numbers.length; i += width) rows.push(make(...numbers.slice(i, i + width)));
  return rows;
}

function groupBy(items, keyOf) {
  const groups = new Map();
  for (const item of items) {
    const key = keyOf(item);
    if (groups.has(key)) groups.get(key).push(item);
    else groups.set(key, [item]);
  }
  return groups;
}

function greatest(items, measure) {
  let best;
  for (const item of items) if (!best || measure(item) > measure(best)) best = item;
  return best;
}

const duration = (item) => item.end - item.start;
const fileName = (path) => path.slice(path.lastIndexOf("/") + 1);

function formatTime(ns) {
  const [unit, size] = [["s", 1e9], ["ms", 1e6], ["µs", 1e3]].find((u) => ns >= u[1]) ?? ["ns", 1];
  return `${Number((ns / size).toPrecision(3))} ${unit}`;
}

function formatBytes(bytes) {
  const power = Math.min(Math.floor(Math.log2(Math.max(bytes, 1)) / 10), 4);
  return `${Number((bytes / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const { nodes, runs } = trace;
for (const node of nodes) {
  // PyTorch's names end in the operator, so `Add "/layer.0/Add_1"` can be "layer.0/Add_1".
  const short = /^(\w+) "\/?(.*\1(?:_\d+)?)"$/.exec(node.label)?.[2] ?? node.label;
  Object.assign(node, { short, time: 0, calls: 0 });
}

// An actor is a node within one member. Colours tell steps and members apart or, in a model that
// has neither, operators.
const colours = new Map();
const actors = trace.actors.map(({ node: position, member }) => {
  const node = nodes[position];
  if (!node) return { name: "arena", label: "arena", place: "", colour: GREY, time: 0 };
  const place = [node.step, member].filter(Boolean).join("/");
  const key = place || node.type;
  if (!colours.has(key)) colours.set(key, PALETTE[colours.size % PALETTE.length]);
  const name = place ? `${place}/${node.label}` : node.label;
  return { node, place, name, label: node.short, colour: colours.get(key), time: 0 };
});

const messages = rowsOf(trace.messages, 10,
  (run, actor, kind, outcome, worker, cause, tensors, sent, waited, took) => ({
    run: runs[run], actor: actors[actor], kind: KINDS[kind], outcome: OUTCOMES[outcome], worker,
    cause, tensors: trace.tensors[tensors], sent, start: sent + waited, end: sent + waited + took,
    colour: [actors[actor].colour, RED, GREY][outcome], label: actors[actor].label,
    critical: false,
  }));

for (const message of messages) {
  const { actor } = message;
  message.cause = messages[message.cause];
  actor.time += duration(message);
  if (!actor.node) continue;
  actor.node.time += duration(message);
  actor.node.calls += 1;
  actor.node.place ??= actor.place;
}

for (const run of runs) {
  run.label = `run ${run.id}: ${fileName(trace.models[run.model])}`;
  run.colour = run.error ? RED : "#c5cedb";
  for (let at = messages[run.last]; at; at = at.cause) at.critical = true;
}

const buffers = rowsOf(trace.buffers, 7, (run, writer, name, offset, bytes, start, end) => ({
  run: runs[run], writer: messages[writer], label: trace.names[name], offset, bytes, start, end,
  colour: messages[writer]?.colour ?? GREY,
}));

// Runs that overlap get lanes of their own.
const runLanes = [];
for (const run of [...runs].sort((a, b) => a.start - b.start)) {
  run.lane = runLanes.findIndex((lane) => lane.at(-1).end <= run.start);
  if (run.lane < 0) run.lane = runLanes.push([]) - 1;
  runLanes[run.lane].push(run);
}

const wholeTrace = { start: 0, end: greatest(runs, (run) => run.end)?.end ?? 1 };

// The stretch of time on show, the chosen message, and the model whose graph is drawn.
const view = { start: 0, end: 1, chosen: undefined, model: runs[0]?.model ?? 0 };

