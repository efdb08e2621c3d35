// Finds operations and tensors by name or type, the nearest match first.

// Where a part of a name such as /block.0/Conv_1 starts.
const PARTING = /[^\p{L}\p{N}]/u;

export function search(model, query) {
  const asked = query.trim();
  const words = asked.toLowerCase().split(/\s+/);
  const has = ({ name, type = "" }) => {
    const text = `${name} ${type}`.toLowerCase();
    return words.every((word) => text.includes(word));
  };
  // Among equal matches: operations that run, then tensors, then what was folded or dropped.
  const standing = (item) => (item.isTensor ? 1 : item.step ? 0 : 2);
  return [...model.operations.values(), ...tensorsOf(model)]
    .filter(has)
    .map((item) => [3 * distance(item, asked, words) + standing(item), item])
    .sort(([a], [b]) => a - b)
    .map(([, item]) => item);
}

function distance({ name, type }, asked, words) {
  const [text, wanted] = [name.toLowerCase(), asked.toLowerCase()];
  const startsPart = (at) => at === 0 || (at > 0 && PARTING.test(text[at - 1]));
  return [
    name === asked,
    text === wanted,
    words.includes(type?.toLowerCase()),
    text.endsWith(wanted) && startsPart(text.length - wanted.length),
    startsPart(text.indexOf(wanted)),
    true,
  ].indexOf(true);
}

/** What a body only reads from the graph around it is listed once, there. */
function tensorsOf(model) {
  const seen = new Set();
  return model.graphs.flatMap((graph) => {
    const own = [...graph.tensors.values()].filter((each) => each.writer || !seen.has(each.name));
    for (const { name } of own) seen.add(name);
    return own;
  });
}
