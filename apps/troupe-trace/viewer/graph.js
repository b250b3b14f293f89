// The nodes that ran, in layers from the top down. A subgraph hangs below its coordinator.

const BOX = { width: 170, height: 30, across: 184, down: 44 };

function layOut(model) {
  const boxes = new Map();
  const exits = new Map();  // For each coordinator, the boxes within it that none there follows.
  const exitsOf = (box) => (exits.has(box) ? [...exits.get(box)].flatMap(exitsOf) : [box]);
  for (const node of nodes) {
    if (node.model !== model || !node.calls) continue;
    const producers = node.after.map((position) => boxes.get(nodes[position])).filter(Boolean);
    const coordinator = boxes.get(nodes[node.within]);
    const above = producers.length || !coordinator ? producers.flatMap(exitsOf) : [coordinator];
    const box = { node, above, layer: (greatest(above, (b) => b.layer)?.layer ?? -1) + 1 };
    boxes.set(node, box);
    if (!coordinator) continue;
    if (!exits.has(coordinator)) exits.set(coordinator, new Set());
    for (const producer of producers) exits.get(coordinator).delete(producer);
    exits.get(coordinator).add(box);
  }

  // Each box goes as near as it can to the middle of those just above it.
  const layers = [...groupBy(boxes.values(), (box) => box.layer)].sort((a, b) => a[0] - b[0]);
  const mean = (numbers) => numbers.reduce((a, b) => a + b, 0) / (numbers.length || 1);
  for (const [layer, row] of layers) {
    for (const box of row) {
      box.wish = mean(box.above.filter((b) => b.layer === layer - 1).map((b) => b.x));
    }
    row.sort((a, b) => a.wish - b.wish);
    let x = -Infinity;
    for (const box of row) box.x = x = Math.max(box.wish, x + BOX.across);
    const drift = mean(row.map((box) => box.x - box.wish));
    for (const box of row) Object.assign(box, { x: box.x - drift, y: layer * BOX.down });
  }
  return boxes;
}

class GraphPanel extends Panel {
  constructor() {
    super("graph");
  }

  // At first all of the graph is on show if it can be read so, and otherwise its slowest node.
  prepare() {
    if (this.model === view.model) return;
    this.model = view.model;
    this.boxes = layOut(view.model);
    this.slowest = greatest(this.boxes.values(), (box) => box.node.time);
    if (!this.slowest) return;
    const extreme = (measure) => measure(greatest(this.boxes.values(), measure));
    const [left, right, bottom] = [-extreme((b) => -b.x), extreme((b) => b.x), extreme((b) => b.y)];
    const across = Math.min(this.width / (right - left + BOX.across), 1);
    const fit = Math.min(across, this.height / (bottom + BOX.down));
    this.scale = fit >= 0.6 ? fit : Math.max(across, 0.7);
    this.x = across >= this.scale ? (left + right) / 2 : this.slowest.x;
    const half = (this.height / this.scale - BOX.down) / 2;
    this.y = fit >= 0.6 ? bottom / 2 : Math.max(Math.min(this.slowest.y, bottom - half), half);
  }

  pan(dx, dy) {
    this.x -= dx / this.scale;
    this.y -= dy / this.scale;
  }

  zoom(factor, x, y) {
    const [dx, dy] = [x - this.width / 2, y - this.height / 2];
    this.pan(-dx, -dy);
    this.scale = Math.min(Math.max(this.scale * factor, 0.01), 3);
    this.pan(dx, dy);
  }

  reveal(message) {
    this.prepare();
    const box = this.boxes.get(message.actor.node);
    if (!box) return;
    if (Math.abs(box.x - this.x) * this.scale > this.width / 2) this.x = box.x;
    if (Math.abs(box.y - this.y) * this.scale > this.height / 2 - BOX.height) this.y = box.y;
  }

  itemAt(x, y) {
    const atX = this.x + (x - this.width / 2) / this.scale;
    const atY = this.y + (y - this.height / 2) / this.scale;
    const node = [...this.boxes.values()].find((box) =>
      Math.abs(box.x - atX) <= BOX.width / 2 && Math.abs(box.y - atY) <= BOX.height / 2)?.node;
    return node && {
      text: `${node.label}\n${formatTime(node.time)} over ${node.calls} messages`,
      choose: () => chooseSlowest((message) => message.actor.node === node),
    };
  }

  draw(width, height) {
    this.prepare();
    if (!this.slowest) return;
    const { pen, scale } = this;
    pen.translate(width / 2, height / 2);
    pen.scale(scale, scale);
    pen.translate(-this.x, -this.y);
    const reach = height / 2 / scale + BOX.down;

    pen.strokeStyle = GREY;
    pen.beginPath();
    for (const box of this.boxes.values()) {
      for (const from of box.y > this.y - reach ? box.above : []) {
        if (from.y > this.y + reach) continue;
        // An edge that skips layers swings around the boxes between.
        const swing = box.layer - from.layer > 1 ? BOX.width * 0.72 : 0;
        const [y0, y1] = [from.y + BOX.height / 2, box.y - BOX.height / 2];
        pen.moveTo(from.x, y0);
        pen.bezierCurveTo(from.x + swing, y0 + 8, box.x + swing, y1 - 8, box.x, y1);
      }
    }
    pen.stroke();

    for (const { node, x, y } of this.boxes.values()) {
      if (Math.abs(y - this.y) > reach) continue;
      const heat = node.time / (this.slowest.node.time || 1);
      const [left, top] = [x - BOX.width / 2, y - BOX.height / 2];
      this.fill(`hsl(${48 - 44 * heat} 90% ${95 - 33 * heat}%)`, left, top, BOX.width, BOX.height);
      const chosen = view.chosen?.actor.node === node;
      Object.assign(pen, { strokeStyle: chosen ? INK : GREY, lineWidth: chosen ? 2.5 : 1 });
      pen.strokeRect(left, top, BOX.width, BOX.height);
      if (scale < 0.45) continue;
      this.write(node.short, left + 5, y - 6, BOX.width - 10);
      this.write(`${formatTime(node.time)}  ${node.place}`, left + 5, y + 8, BOX.width - 10, "#3d4654");
    }
  }
}

