// Packs a chosen folder into one POSIX tar file. It only points at the files, so none is read early.

const BLOCK = 512;
const bytesOf = (text) => new TextEncoder().encode(text);
const octal = (value, digits) => value.toString(8).padStart(digits, "0");

function entry(type, content) {
  const header = new Uint8Array(BLOCK);
  const fields = { 0: "entry", 100: "0000644", 124: octal(content.size, 11), 156: type, 257: "ustar\x0000" };
  for (const [offset, text] of Object.entries({ ...fields, 148: " ".repeat(8) })) {
    header.set(bytesOf(text), Number(offset));
  }
  header.set(bytesOf(`${octal(header.reduce((sum, byte) => sum + byte, 0), 6)}\0`), 148);
  return [header, content, new Uint8Array((BLOCK - (content.size % BLOCK)) % BLOCK)];
}

// An extended header takes a path of any length and script. Its length counts its own digits.
function pathRecord(path) {
  const rest = ` path=${path}\n`;
  const size = bytesOf(rest).length;
  return new Blob([`${size + `${size + `${size}`.length}`.length}${rest}`]);
}

export function tarOf(files) {
  const parts = files.flatMap((file) => [...entry("x", pathRecord(file.webkitRelativePath)), ...entry("0", file)]);
  const [folder] = files[0].webkitRelativePath.split("/");
  return new File([...parts, new Uint8Array(2 * BLOCK)], `${folder}.tar`);
}
