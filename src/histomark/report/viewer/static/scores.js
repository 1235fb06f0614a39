// A slide's scored tiles, least attended first, and their overlay. Coordinates are level-0 pixels.

// Tiles larger than this on the screen keep only a coloured rim, so the cells show in their own stain.
const HOLLOW_PX = 160;
const RIM_PX = 7;

export class Scores {
  constructor(buffer, count) {
    const columns = [];
    for (let start = 0; start < buffer.byteLength; start += 4 * count) {
      columns.push(new Float32Array(buffer, start, count));
    }
    [this.x, this.y, this.size, this.attention, this.rank, this.tissue, ...this.probabilities] = columns;
    this.count = count;
  }

  box(tile) {
    return [this.x[tile], this.y[tile], this.size[tile], this.size[tile]];
  }

  // The tile that shows at a point, or -1.
  at(x, y) {
    for (let tile = this.count - 1; tile >= 0; tile--) {
      const dx = x - this.x[tile], dy = y - this.y[tile];
      if (dx >= 0 && dy >= 0 && dx < this.size[tile] && dy < this.size[tile]) return tile;
    }
    return -1;
  }

  // The best tiles by attention or, given a class, the surest among the tiles of that class.
  top(most, tissue = null) {
    const tiles = Array.from({ length: this.count }, (_, place) => this.count - 1 - place);
    if (tissue === null) return tiles.slice(0, most);
    const p = this.probabilities[tissue];
    return tiles.filter((tile) => this.tissue[tile] === tissue).sort((a, b) => p[b] - p[a]).slice(0, most);
  }

  share(tissue) {
    return this.tissue.reduce((sum, value) => sum + (value === tissue), 0) / this.count;
  }

  // Each tile's colour as one pixel of an ImageData; 0 hides the tile.
  attentionColours(scale, share) {
    const palette = packed(scale);
    const least = this.attention[this.count - Math.ceil(share * this.count - 1e-6)];
    return new Uint32Array(this.count).map((_, tile) =>
      this.attention[tile] >= least ? palette[Math.round(this.rank[tile] * (palette.length - 1))] : 0);
  }

  tissueColours(colours, hidden) {
    const palette = packed(colours.map((hex) => hex.match(/\w\w/g).map((pair) => parseInt(pair, 16))));
    return new Uint32Array(this.tissue).map((tissue) => (hidden.has(tissue) ? 0 : palette[tissue]));
  }
}

const packed = (colours) => new Uint32Array(Uint8Array.from(colours.flatMap((rgb) => [...rgb, 255])).buffer);

// Drawn anew at every zoom from each tile's own box, so edges stay sharp and exact.
export const Overlay = L.GridLayer.extend({
  options: { tileSize: 512, updateWhenZooming: false, className: "overlay", zIndex: 2 },

  paint(scores, colours) {
    Object.assign(this, { scores, colours });
    for (const canvas of this.getContainer()?.querySelectorAll("canvas") ?? []) this.fill(canvas);
  },

  createTile(place) {
    const canvas = Object.assign(document.createElement("canvas"), { place });
    canvas.width = canvas.height = this.options.tileSize;
    this.fill(canvas);
    return canvas;
  },

  fill(canvas) {
    const { scores: { x, y, size, count }, colours } = this;
    const side = canvas.width, scale = 2 ** canvas.place.z;
    const image = new ImageData(side, side), pixels = new Uint32Array(image.data.buffer);
    const offsetX = canvas.place.x * side, offsetY = canvas.place.y * side;
    const hollow = canvas.place.z > this.options.hollowAbove && size[0] * scale > HOLLOW_PX;

    function block(colour, left, top, right, bottom) {
      if (left >= side || right <= 0) return;
      const first = Math.max(left, 0), last = Math.min(right, side);
      for (let row = Math.max(top, 0); row < Math.min(bottom, side); row++) {
        for (let column = first; column < last; column++) pixels[row * side + column] = colour;
      }
    }

    for (let tile = 0; colours && tile < count; tile++) {
      if (!colours[tile]) continue;
      const left = Math.round(x[tile] * scale) - offsetX, top = Math.round(y[tile] * scale) - offsetY;
      const right = Math.max(left + 1, Math.round((x[tile] + size[tile]) * scale) - offsetX);
      const bottom = Math.max(top + 1, Math.round((y[tile] + size[tile]) * scale) - offsetY);
      block(colours[tile], left, top, right, bottom);
      if (hollow) block(0, left + RIM_PX, top + RIM_PX, right - RIM_PX, bottom - RIM_PX);
    }
    canvas.getContext("2d").putImageData(image, 0, 0);
  },
});
