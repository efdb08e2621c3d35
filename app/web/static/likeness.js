// Tells apart the models and plans in a list that look alike.

const MOMENT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});

export function moment(isoDate) {
  return MOMENT.format(new Date(isoDate));
}

/** Gives a function for an item's mark: the start of its hash, if another hash has its name too. */
export function twinMarks(items, nameOf, hashOf) {
  const namesakes = Map.groupBy(items.filter(hashOf), nameOf);
  return (item) =>
    hashOf(item) && namesakes.get(nameOf(item))?.some((other) => hashOf(other) !== hashOf(item))
      ? `#${hashOf(item).slice(0, 6)}`
      : null;
}

/** Puts last the traits that all of the `peers` have too, each a Set. */
export function rarestFirst(traits, peers) {
  const sharers = new Map(
    traits.map((trait) => [trait, peers.filter((has) => has.has(trait)).length]),
  );
  return traits.toSorted((a, b) => sharers.get(a) - sharers.get(b));
}
