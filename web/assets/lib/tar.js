// Packs chosen files as a tar.gz, which is how a node takes a topology file with its resources.

const BLOCK = 512;
const NAME_BYTES = 100;
const encoder = new TextEncoder();

/** @param {[path: string, content: Blob][]} files @returns {Promise<Blob>} */
export async function pack(files) {
  /** @type {BlobPart[]} */
  const parts = [];
  /** @param {string} name @param {string} kind @param {number} mode @param {Blob} content */
  const add = (name, kind, mode, content) =>
    parts.push(header(name, kind, mode, content.size), content, new Uint8Array((BLOCK - (content.size % BLOCK)) % BLOCK));
  for (const [path, content] of files) {
    // GNU tar puts a long name in an entry of its own, before the file's.
    if (encoder.encode(path).length > NAME_BYTES) add("././@LongLink", "L", 0o644, new Blob([path, "\0"]));
    // A browser does not show a file's permissions, so scripts and programs are told by their start.
    const start = await content.slice(0, 4).text();
    add(path, "0", start.startsWith("#!") || start === "\x7fELF" ? 0o755 : 0o644, content);
  }
  const packed = new Blob([...parts, new Uint8Array(2 * BLOCK)]).stream().pipeThrough(new CompressionStream("gzip"));
  return new Response(packed, { headers: { "Content-Type": "application/gzip" } }).blob();
}

/** @param {string} name @param {string} kind @param {number} mode @param {number} size */
function header(name, kind, mode, size) {
  const block = new Uint8Array(BLOCK);
  const put = (/** @type {number} */ at, /** @type {string} */ text) => block.set(encoder.encode(text), at);
  const octal = (/** @type {number} */ value, /** @type {number} */ digits) => value.toString(8).padStart(digits, "0");
  block.set(encoder.encode(name).subarray(0, NAME_BYTES));
  put(100, `${octal(mode, 7)}\0${octal(0, 7)}\0${octal(0, 7)}\0${octal(size, 11)}\0${octal(0, 11)}\0        ${kind}`);
  put(257, "ustar  ");
  put(148, `${octal(block.reduce((sum, byte) => sum + byte, 0), 6)}\0`);
  return block;
}
