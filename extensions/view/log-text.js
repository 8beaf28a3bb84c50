// The part of a log that is in the document: a bounded run of blocks of whole lines, with search matches marked.
// Offsets count bytes of UTF-8, as the server's do.

/** The size of one read, and the size at which a block is full. */
const LOG_PAGE_BYTES = 32 << 10;
/** A line that is longer than this is broken across blocks. */
const MAX_BLOCK_BYTES = 2 * LOG_PAGE_BYTES;
const MAX_LOADED_BYTES = 8 * LOG_PAGE_BYTES;
/** In a block with more matches than this, only the current match is marked. */
const MAX_BLOCK_MARKS = 500;

/** @typedef {{start: number, end: number, text: string, element: HTMLElement}} LogBlock */
/** @typedef {{pattern: RegExp, current: LogMatch}} LogHighlight */

/** @param {string} text */
const byteLength = (text) => new TextEncoder().encode(text).length;

class LogText {
  element = createElement("div", {
    id: "log",
    class: "log",
    role: "log",
    tabindex: 0,
    "aria-label": "Output",
    "aria-live": "off",
  });
  /** @type {LogBlock[]} */
  #blocks = [];
  /** Where the text will start while there is none. */
  #emptyAt = 0;
  /** @type {LogHighlight | undefined} */
  #highlight;

  get start() {
    return this.#blocks[0]?.start ?? this.#emptyAt;
  }

  get end() {
    return this.#blocks.at(-1)?.end ?? this.#emptyAt;
  }

  /** Whether one more page may push another out. */
  get isFull() {
    return this.#loadedBytes() > MAX_LOADED_BYTES - LOG_PAGE_BYTES;
  }

  /** The offset at the top of the view, estimated within its block. */
  get topOffset() {
    const block = this.#topBlock();
    if (!block) return this.start;
    const { offsetTop, offsetHeight } = block.element;
    return block.start + ((block.end - block.start) * (this.element.scrollTop - offsetTop)) / offsetHeight;
  }

  /** @param {number} start @param {string} text */
  replace(start, text) {
    this.#blocks = [];
    this.#emptyAt = start;
    this.element.replaceChildren();
    this.append(start, text);
  }

  /** If `start` is past the end of the text, the gap is marked. @param {number} start @param {string} text */
  append(start, text) {
    if (!text) return;
    this.#withoutScrolling(() => {
      const last = this.#blocks.at(-1);
      const taken = last?.end === start ? this.#extend(last, text) : 0;
      if (taken < text.length) {
        const block = this.#createBlock(Math.max(start, this.end), text.slice(taken));
        if (last && last.end < start) block.element.className = "after-gap";
        this.#blocks.push(block);
        this.element.append(block.element);
      }
      while (this.#loadedBytes() > MAX_LOADED_BYTES) this.#blocks.shift()?.element.remove();
    });
  }

  /** @param {number} start @param {string} text It must end where the loaded text starts. */
  prepend(start, text) {
    this.#withoutScrolling(() => {
      const block = this.#createBlock(start, text);
      this.#blocks.unshift(block);
      this.element.prepend(block.element);
      while (this.#loadedBytes() > MAX_LOADED_BYTES) this.#blocks.pop()?.element.remove();
    });
  }

  /** @param {LogHighlight | undefined} highlight */
  highlight(highlight) {
    if (!highlight && !this.#highlight) return;
    this.#highlight = highlight;
    for (const block of this.#blocks) this.#fill(block);
  }

  /** Centres the current match if it is at `offset`, and otherwise puts `offset` at the top. @param {number} offset */
  scrollTo(offset) {
    const mark = this.element.querySelector("mark.current");
    if (mark instanceof HTMLElement && this.#highlight?.current.offset === offset) {
      this.element.scrollTop = mark.offsetTop - (this.element.clientHeight - mark.offsetHeight) / 2;
      return;
    }
    const block = this.#blocks.findLast(({ start }) => start < offset);
    if (!block) {
      this.element.scrollTop = 0;
      return;
    }
    const { offsetTop, offsetHeight } = block.element;
    this.element.scrollTop = offsetTop + (offsetHeight * (offset - block.start)) / (block.end - block.start);
  }

  #loadedBytes() {
    return this.#blocks.reduce((sum, { start, end }) => sum + end - start, 0);
  }

  #topBlock() {
    return this.#blocks.find(({ element }) => element.offsetTop + element.offsetHeight > this.element.scrollTop);
  }

  /** Keeps the visible lines where they are while blocks come and go above them. @param {() => void} change */
  #withoutScrolling(change) {
    const anchor = this.#topBlock()?.element;
    const { scrollTop } = this.element;
    const before = anchor?.offsetTop ?? 0;
    change();
    if (anchor?.isConnected && anchor.offsetTop !== before) {
      this.element.scrollTop = scrollTop + anchor.offsetTop - before;
    }
  }

  /**
   * Adds all of `text` to a block that has room. A full block takes only the rest of its unfinished line.
   * @param {LogBlock} block @param {string} text
   * @returns {number} How many characters it took.
   */
  #extend(block, text) {
    const size = block.end - block.start;
    let taken = text;
    if (size >= LOG_PAGE_BYTES) {
      if (size >= MAX_BLOCK_BYTES || block.text.endsWith("\n")) return 0;
      taken = text.slice(0, text.indexOf("\n") + 1) || text;
    }
    block.text += taken;
    block.end += byteLength(taken);
    // Appending keeps a selection, which filling the block again would lose.
    if (this.#highlight) this.#fill(block);
    else block.element.append(taken);
    return taken.length;
  }

  /** @param {number} start @param {string} text @returns {LogBlock} */
  #createBlock(start, text) {
    const block = { start, end: start + byteLength(text), text, element: document.createElement("div") };
    this.#fill(block);
    return block;
  }

  /** @param {LogBlock} block */
  #fill(block) {
    const content = document.createDocumentFragment();
    let done = 0;
    for (const { from, to, current } of this.#marksIn(block)) {
      const mark = createElement("mark", { class: current && "current" });
      mark.textContent = block.text.slice(from, to);
      content.append(block.text.slice(done, from), mark);
      done = to;
    }
    content.append(block.text.slice(done));
    block.element.replaceChildren(content);
  }

  /**
   * The ranges of characters to mark, in order.
   * @param {LogBlock} block
   * @returns {{from: number, to: number, current?: boolean}[]}
   */
  #marksIn({ start, end, text }) {
    if (!this.#highlight) return [];
    const { pattern, current } = this.#highlight;
    let marks = [...text.matchAll(pattern)].map((match) => ({ from: match.index, to: match.index + match[0].length }));
    if (marks.length > MAX_BLOCK_MARKS) marks = [];
    if (current.offset < start || current.offset >= end) return marks;
    const bytes = new TextEncoder().encode(text);
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    const indexAt = (/** @type {number} */ offset) => decoder.decode(bytes.subarray(0, offset - start)).length;
    const from = indexAt(current.offset);
    const to = indexAt(current.offset + current.length);
    return [
      ...marks.filter((mark) => mark.to <= from),
      { from, to, current: true },
      ...marks.filter((mark) => mark.from >= to),
    ];
  }
}
