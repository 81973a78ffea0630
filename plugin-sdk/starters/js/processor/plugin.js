import { described, encode, optional, processor, string } from "./sdk/index.js";

export default processor({
  version: "0.1.0",
  summary: "Turns an order into a lab's own JSON.",
  settings: {
    clinic: described("Named in every order.", optional(string)),
  },

  process(entry, record, get, { clinic }) {
    if (record === undefined) {
      return [];
    }
    const concept = record.json().concept.uuid;
    const found = get("destination", `codes/${encode(concept)}`);
    if (found.status === 404) {
      throw new Error(`the lab has no code for ${concept}`);
    }
    const body = { order: entry.uuid, patient: entry.subject, test: found.json().code, clinic };
    return [{ path: "orders", body }];
  },
});
