// Rows for the runs and the workers stay at the top, if they fit. Below them the actors scroll.

const AXIS = 22;
const ROW = 17;
const MAX_ARROWS = 600;

function describeMessage(message) {
  return {
    text: `${message.actor.name}\ntook ${formatTime(duration(message))}, ` +
          `after waiting ${formatTime(message.start - message.sent)}`,
    choose: () => choose(message),
  };
}

class Timeline extends TimePanel {
  constructor() {
    super("timeline");
    this.scroll = 0;
    this.runRows = runLanes.map((lane, i) => ({ label: i ? "" : "runs", track: new Track(lane) }));
    this.workerRows = [...groupBy(messages, (message) => message.worker)]
      .sort((a, b) => a[0] - b[0])
      .map(([key, items]) => ({ key, label: `worker ${key}`, track: new Track(items) }));
    this.actorRows = [...groupBy(messages, (message) => message.actor)]
      .map(([key, items]) => ({ key, label: key.label, track: new Track(items) }));
    this.filter("");
  }

  filter(text) {
    const matches = ({ key }) => [key.name, ...(key.node?.fused ?? [])]
      .some((name) => name.toLowerCase().includes(text.toLowerCase()));
    const placeOf = ({ key }) => {
      const model = key.node && trace.models.length > 1 && fileName(trace.models[key.node.model]);
      return [model, key.place].filter(Boolean).join(": ") || "actors";
    };
    this.rows = [...this.runRows, ...this.workerRows];
    this.pinned = this.rows.length <= 12 ? this.rows.length : 0;
    for (const [label, rows] of groupBy(this.actorRows.filter(matches), placeOf)) {
      this.rows = this.rows.concat({ label, heading: true }, rows);
    }
    this.positions = new Map(this.rows.map((row, position) => [row.key, position]));
    this.scroll = 0;
  }

  // Rows shrink, down to a limit, so that all the actors fit.
  get pitch() {
    const room = this.height - this.fold - 4;
    return Math.min(Math.max(Math.floor(room / (this.rows.length - this.pinned)), 13), ROW);
  }

  get fold() { return AXIS + this.pinned * (ROW + 3); }

  rowAt(position, pitch = this.pitch) {
    return position < this.pinned
      ? { top: AXIS + position * (ROW + 3), height: ROW + 3 }
      : { top: this.fold + (position - this.pinned) * pitch - this.scroll, height: pitch };
  }

  pan(dx, dy) {
    super.pan(dx);
    const hidden = (this.rows.length - this.pinned) * this.pitch - (this.height - this.fold);
    this.scroll = Math.max(Math.min(this.scroll - dy, hidden), 0);
  }

  // Over the names, the wheel scrolls.
  zoom(factor, x) {
    if (x < GUTTER) this.pan(0, Math.log(factor) * 400);
    else super.zoom(factor, x);
  }

  reveal(message) {
    if (message.end < view.start || message.start > view.end) {
      showTime(message.start - duration(view) / 2, duration(view));
    }
    if (!this.positions.has(message.actor)) return;
    const { top } = this.rowAt(this.positions.get(message.actor));
    if (top < this.fold || top > this.height - ROW) this.pan(0, (this.fold + this.height) / 2 - top);
  }

  itemAt(x, y) {
    const position = y < this.fold
      ? Math.floor((y - AXIS) / (ROW + 3))
      : this.pinned + Math.floor((y - this.fold + this.scroll) / this.pitch);
    const row = this.rows[position];
    if (!row?.track) return undefined;
    const item = x < GUTTER ? greatest(row.track.items, duration) : this.nearest(row.track, x);
    if (!item) return undefined;
    if (item.actor) return describeMessage(item);
    return { text: `${item.label}\n${formatTime(duration(item))}`, choose: () => chooseRun(item) };
  }

  draw(width, height) {
    const { pitch, scale, fold } = this;
    const drawRow = (position) => {
      const row = this.rows[position];
      const { top, height: size } = this.rowAt(position, pitch);
      if (row.heading) this.fill("#e6eaf0", 0, top, width, size);
      else if (position % 2) this.fill("#f7f8fa", 0, top, width, size);
      const indent = row.key?.name ? 18 : 10;
      this.write(row.label, indent, top + size / 2 + 1, (row.heading ? width : GUTTER) - indent - 8);
      if (row.track) this.drawTrack(row.track, top + 1, size - 2, scale, width);
      const { chosen } = view;
      if (chosen && (row.key === chosen.actor || row.key === chosen.worker)) {
        this.outline(chosen, top + 1, size - 2);
      }
    };
    const visible = this.workerRows.flatMap(
      (row) => row.track.between(view.start, view.end, MAX_ARROWS + 1));
    const arrows = visible.length <= MAX_ARROWS ? visible : [view.chosen].filter(Boolean);

    const first = this.pinned + Math.floor(this.scroll / pitch);
    const last = Math.min(first + Math.ceil((height - fold) / pitch) + 1, this.rows.length);
    for (let position = first; position < last; position++) drawRow(position);
    this.drawArrows(arrows, (message) => message.actor);
    this.fill("white", 0, 0, width, fold);
    for (let position = 0; position < this.pinned; position++) drawRow(position);
    this.drawArrows(arrows.filter((to) => to.cause?.worker !== to.worker), (m) => m.worker);
    this.drawAxis(width, scale);

    const share = (height - fold) / ((this.rows.length - this.pinned) * pitch);
    if (share < 1) this.fill(GREY, 1, fold + this.scroll * share, 4, (height - fold) * share);
  }

  drawArrows(arrows, rowKeyOf) {
    const { pen, pitch, scale } = this;
    const point = (message, time) => {
      const { top, height } = this.rowAt(this.positions.get(rowKeyOf(message)), pitch);
      return [GUTTER + (time - view.start) * scale, top + height / 2];
    };
    pen.save();
    pen.beginPath();
    pen.rect(GUTTER, 0, this.width, this.height);
    pen.clip();
    for (const message of arrows) {
      if (!message.cause) continue;
      const [x0, y0] = point(message.cause, message.cause.end);
      const [x1, y1] = point(message, message.start);
      if (Number.isNaN(y0 + y1)) continue;
      const angle = Math.atan2(y1 - y0, x1 - x0);
      pen.strokeStyle = pen.fillStyle = message.critical ? INK : "#8993a3";
      pen.lineWidth = message === view.chosen ? 2 : 0.8;
      pen.beginPath();
      pen.moveTo(x0, y0);
      pen.lineTo(x1, y1);
      pen.stroke();
      pen.beginPath();
      pen.moveTo(x1, y1);
      for (const side of [-0.45, 0.45]) {
        pen.lineTo(x1 - 6 * Math.cos(angle + side), y1 - 6 * Math.sin(angle + side));
      }
      pen.fill();
    }
    pen.restore();
  }

  drawAxis(width, scale) {
    const power = 10 ** Math.floor(Math.log10(110 / scale));
    const step = [1, 2, 5, 10].map((n) => n * power).find((ns) => ns * scale >= 110);
    const [unit, size] = view.end >= 1e9 ? ["s", 1e9] : view.end >= 1e6 ? ["ms", 1e6] : ["µs", 1e3];
    const digits = Math.max(Math.ceil(Math.log10(size / step) - 1e-9), 0);
    this.fill("white", 0, 0, width, AXIS);
    this.fill(GREY, GUTTER, AXIS - 2, width, 1);
    for (let tick = Math.max(Math.ceil(view.start / step), 0); tick * step < view.end; tick++) {
      const x = Math.round(GUTTER + (tick * step - view.start) * scale);
      this.fill(GREY, x, 4, 1, AXIS - 6);
      this.write(`${(tick * step / size).toFixed(digits)} ${unit}`, x + 4, 10, 104, "#66707f");
    }
  }
}

