// Each run's lease, offset upward, on the timeline's axis. Runs that overlap are stacked.

class ArenaPanel extends TimePanel {
  constructor() {
    super("arena");
    const tops = runLanes.map(() => 0);
    for (const { run, offset, bytes } of buffers) {
      tops[run.lane] = Math.max(tops[run.lane], offset + bytes);
    }
    this.top = 0;
    this.bases = tops.map((top) => (this.top += top) - top);
  }

  // Buffers that cover the same rows of pixels share a track, the tallest coming first.
  bandsFor(height) {
    if (this.bandHeight === height) return this.bands;
    const yOf = (offset) => Math.round(height - 8 - offset / this.top * (height - 16));
    const rowsOfPixels = ({ run, offset, bytes }) =>
      [offset + bytes, offset].map((edge) => yOf(this.bases[run.lane] + edge));
    this.bandHeight = height;
    this.bands = [...groupBy(buffers, (buffer) => String(rowsOfPixels(buffer))).values()]
      .map((items) => {
        const [top, bottom] = rowsOfPixels(items[0]);
        return { top, height: Math.max(bottom - top - 1, 1), track: new Track(items) };
      })
      .sort((a, b) => b.height - a.height);
    return this.bands;
  }

  itemAt(x, y) {
    if (x < GUTTER) return undefined;
    const buffer = this.bandsFor(this.height)
      .filter((band) => y >= band.top - 1 && y <= band.top + band.height + 1)
      .map((band) => this.nearest(band.track, x))
      .findLast(Boolean);
    return buffer && {
      text: `${buffer.label}\n${formatBytes(buffer.bytes)} at offset ${buffer.offset}`,
      choose: () => choose(buffer.writer),
    };
  }

  draw(width, height) {
    if (!this.top) return this.write("No run kept anything in the arena.", 10, 14, width);
    for (const share of [0, 0.25, 0.5, 0.75, 1]) {
      const y = Math.round(height - 8 - share * (height - 16));
      this.fill("#e6eaf0", GUTTER - 6, y, width, 1);
      this.write(formatBytes(Math.round(this.top * share)), GUTTER - 76, y, 66, "#66707f");
    }
    const { chosen } = view;
    const { scale } = this;
    const bands = this.bandsFor(height);
    for (const band of bands) this.drawTrack(band.track, band.top, band.height, scale, width);
    for (const band of chosen ? bands : []) {
      for (const buffer of band.track.between(chosen.start, chosen.end, 16)) {
        if (buffer.writer === chosen) this.outline(buffer, band.top, band.height);
      }
    }
  }
}

