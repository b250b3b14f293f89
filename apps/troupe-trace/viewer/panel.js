// What the three canvases share: sizing, pointer handling, and drawing along the time axis.

const GUTTER = 270;
const FONT = "11px system-ui, sans-serif";
const panels = [];
const tooltip = document.getElementById("tooltip");
let redrawDue = false;

function redraw() {
  if (redrawDue) return;
  redrawDue = true;
  requestAnimationFrame(() => {
    redrawDue = false;
    for (const panel of panels) panel.paint();
  });
}

// A subclass gives draw(), pan(dx, dy), zoom(factor, x, y), and itemAt(x, y), which returns
// {text, choose} for what lies under the pointer.
class Panel {
  constructor(id) {
    this.canvas = document.querySelector(`#${id} canvas`);
    this.pen = this.canvas.getContext("2d", { alpha: false });
    panels.push(this);
    new ResizeObserver(redraw).observe(this.canvas);
    this.listen();
  }

  get width() { return this.canvas.clientWidth; }
  get height() { return this.canvas.clientHeight; }

  paint() {
    const { canvas, pen, width, height } = this;
    const size = [width, height].map((length) => Math.round(length * devicePixelRatio));
    if (canvas.width !== size[0] || canvas.height !== size[1]) [canvas.width, canvas.height] = size;
    pen.save();
    pen.scale(devicePixelRatio, devicePixelRatio);
    this.fill("white", 0, 0, width, height);
    pen.font = FONT;
    pen.textBaseline = "middle";
    this.draw(width, height);
    pen.restore();
  }

  listen() {
    const { canvas } = this;
    let drag;
    canvas.onpointerdown = (event) => {
      drag = { x: event.clientX, y: event.clientY, distance: 0 };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (!drag) return this.hover(event);
      const [dx, dy] = [event.clientX - drag.x, event.clientY - drag.y];
      drag = { x: event.clientX, y: event.clientY, distance: drag.distance + Math.hypot(dx, dy) };
      this.pan(dx, dy);
      tooltip.hidden = true;
      redraw();
    };
    canvas.onpointerup = (event) => {
      if (drag?.distance < 4) (this.itemAt(event.offsetX, event.offsetY)?.choose ?? choose)();
      drag = undefined;
    };
    canvas.onpointerleave = () => { tooltip.hidden = true; };
    canvas.addEventListener("wheel", (event) => {
      event.preventDefault();
      const pixels = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
      const [dx, dy] = [event.deltaX * pixels, event.deltaY * pixels];
      if (Math.abs(dx) > Math.abs(dy)) this.pan(-dx, 0);
      else this.zoom(Math.exp(-dy / 400), event.offsetX, event.offsetY);
      redraw();
    }, { passive: false });
  }

  hover(event) {
    const item = this.itemAt(event.offsetX, event.offsetY);
    tooltip.hidden = !item;
    this.canvas.style.cursor = item ? "pointer" : "grab";
    if (!item) return;
    tooltip.textContent = item.text;
    tooltip.style.left = "0";
    tooltip.style.left = `${Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth)}px`;
    tooltip.style.top = `${Math.min(event.clientY + 14, innerHeight - tooltip.offsetHeight)}px`;
  }

  fill(colour, x, y, width, height) {
    this.pen.fillStyle = colour;
    this.pen.fillRect(x, y, width, height);
  }

  // Names that do not fit lose their start, which many have in common.
  write(text, x, y, room, colour = INK) {
    const width = this.pen.measureText(text).width;
    const kept = Math.floor(text.length * room / width) - 2;
    if (width > room && kept < 6) return;
    this.pen.fillStyle = colour;
    this.pen.fillText(width > room ? `…${text.slice(-kept)}` : text, x, y, room);
  }
}

// Items in order of their starts, which can be searched by time.
class Track {
  constructor(items) {
    this.items = [...items].sort((a, b) => a.start - b.start);
    let latest = -Infinity;
    this.reach = Float64Array.from(this.items, (item) => (latest = Math.max(latest, item.end)));
  }

  // The position of the first item that may end at `time` or after.
  search(time, low = 0) {
    for (let high = this.items.length; low < high;) {
      const middle = (low + high) >> 1;
      if (this.reach[middle] < time) low = middle + 1;
      else high = middle;
    }
    return low;
  }

  // At most `limit` of the items that touch a stretch of time.
  between(start, end, limit) {
    const found = [];
    for (let i = this.search(start); this.items[i]?.start <= end && found.length < limit; i++) {
      if (this.items[i].end >= start) found.push(this.items[i]);
    }
    return found;
  }
}

class TimePanel extends Panel {
  get scale() { return Math.max(this.width - GUTTER, 1) / duration(view); }

  timeAt(x) { return view.start + (x - GUTTER) / this.scale; }

  pan(dx) { showTime(view.start - dx / this.scale, duration(view)); }

  zoom(factor, x) {
    const pivot = this.timeAt(Math.max(x, GUTTER));
    const length = Math.min(Math.max(duration(view) / factor, 100), 2 * wholeTrace.end + 100);
    showTime(pivot - (pivot - view.start) * length / duration(view), length);
  }

  nearest(track, x) {
    const time = this.timeAt(x);
    const near = track.between(time - 3 / this.scale, time + 3 / this.scale, 1000);
    return greatest(near, (item) => -Math.max(item.start - time, time - item.end, 0));
  }

  // The work follows the pixels and not the items: those that end within a column that is already
  // painted are skipped, and thin neighbours of one colour make one rectangle.
  drawTrack(track, top, height, scale, width) {
    let thin;
    const flush = () => thin && this.fill(thin.colour, thin.left, top, thin.right - thin.left, height);
    for (let i = track.search(view.start); track.items[i]?.start <= view.end;) {
      const item = track.items[i];
      const left = Math.floor(Math.max(GUTTER + (item.start - view.start) * scale, GUTTER));
      const right = Math.max(Math.round(Math.min(GUTTER + (item.end - view.start) * scale, width)),
                             left + 1);
      if (right - left > 3) {
        this.fill(item.colour, left, top, right - left - 1, height);
        if (right - left > 44 && height >= 12) {
          this.write(item.label, left + 3, top + height / 2 + 1, right - left - 7);
        }
        i++;
        continue;
      }
      if (thin?.right >= left && (thin.colour === item.colour || track.items.length > 4 * width)) {
        thin.right = Math.max(thin.right, right);
      } else {
        flush();
        thin = { colour: item.colour, left, right };
      }
      i = track.search(view.start + (right - GUTTER) / scale, i + 1);
    }
    flush();
  }

  outline(item, top, height) {
    const left = Math.max(GUTTER + (item.start - view.start) * this.scale, GUTTER);
    const right = Math.min(GUTTER + (item.end - view.start) * this.scale, this.width + 2);
    if (right < GUTTER) return;
    Object.assign(this.pen, { strokeStyle: INK, lineWidth: 2 });
    this.pen.strokeRect(left - 1, top, Math.max(right - left, 1) + 1, height);
  }
}

function showTime(start, length) {
  view.start = Math.min(Math.max(start, -length * 0.9), wholeTrace.end - length * 0.1);
  view.end = view.start + length;
  redraw();
}

function fitTime(item) {
  const length = Math.max(duration(item), 100);
  showTime(item.start - length * 0.02, length * 1.04);
}

