// Sorts what was dropped or chosen. Each is `{ path, file }`, with its path from the dropped folder.

const MOST_FILES = 20_000;
// Among more than this many, a model or a system must have the usual suffix to be found.
const MOST_SNIFFED = 50;
const MOST_PARSED_BYTES = 32 << 20;

export function chosenFiles(input) {
  return [...input.files].map((file) => ({ path: file.webkitRelativePath || file.name, file }));
}

/** Call it during the event, after which a browser empties `transfer`. */
export async function droppedFiles(transfer) {
  const items = [...transfer.items].filter((item) => item.kind === "file");
  const tops = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
  const found = [];
  for (const [entry, file] of tops) {
    if (entry?.isDirectory) await walk(entry, found);
    else found.push({ path: file.name, file });
  }
  return found;
}

async function walk(folder, found) {
  const reader = folder.createReader();
  for (let batch; (batch = await new Promise((...then) => reader.readEntries(...then))).length;) {
    for (const entry of batch.filter(({ name }) => !name.startsWith("."))) {
      if (found.length >= MOST_FILES)
        throw new Error(`${folder.name} is in too large a folder; drop the model’s own.`);
      if (entry.isDirectory) await walk(entry, found);
      else {
        const file = await new Promise((...then) => entry.file(...then));
        found.push({ path: entry.fullPath.slice(1), file });
      }
    }
  }
}

/** The others may be weights. A model file wins over descriptions, and a folder's usual one over the rest. */
export async function sortFiles(given) {
  const sorted = { model: [], description: [], system: [], other: [] };
  for (const each of given)
    sorted[await kindOf(each.file, given.length <= MOST_SNIFFED)].push(each);
  const models = sorted.model.length ? sorted.model : sorted.description;
  const usual = models.filter(({ path }) => /^[^/]+\/(onnx\/)?model\.onnx$/.test(path));
  return { models: usual.length ? usual : models, systems: sorted.system, others: sorted.other };
}

async function kindOf(file, isSniffed) {
  if (/\.(onnx|tflite)$/i.test(file.name)) return "model";
  if (!isSniffed && !/\.(json|ya?ml)$/i.test(file.name)) return "other";
  // If it cannot be read, sending it says why.
  const text = await file
    .slice(0, 1 << 16)
    .text()
    .catch(() => "");
  if (/^[^]{1,4}TFL3/.test(text)) return "model";
  if (!text.trimStart().startsWith("{")) return /^devices *:/m.test(text) ? "system" : "other";
  const whole = file.size <= MOST_PARSED_BYTES ? await file.text() : text;
  // By its keys and not by parsing, so that one with a slip in it is still taken for what it is.
  if (/"(operations|operands)"\s*:\s*\[/.test(whole)) return "description";
  return /\bdevices"?\s*:\s*\[/.test(whole) ? "system" : "other";
}

/** Gives a map to files from those of the `locations` that are among them. */
export function findWeights(locations, model, given) {
  const folder = model.path.slice(0, model.path.lastIndexOf("/") + 1);
  const byPath = new Map(given.map((each) => [each.path, each]));
  const [givenByName, wantedByName] = [
    Map.groupBy(byPath.values(), ({ path }) => parts(path).at(-1)),
    Map.groupBy(locations, (location) => parts(location).at(-1)),
  ];
  const find = (location) => {
    const [path, name] = [parts(location).join("/"), parts(location).at(-1)];
    // A file that is chosen alone has lost its folder. It serves unless that leaves any doubt.
    const alike = givenByName.get(name) ?? [];
    const isSure = alike.length === 1 && wantedByName.get(name).length === 1;
    return byPath.get(folder + path) ?? byPath.get(path) ?? (isSure ? alike[0] : null);
  };
  const found = locations.map((location) => [location, find(location)?.file]);
  return new Map(found.filter(([, file]) => file));
}

function parts(path) {
  return path.split(/[\\/]/).filter((part) => part && part !== ".");
}

export function stem(name) {
  return name.replace(/(?<=.)\.[^.]*$/, "");
}
