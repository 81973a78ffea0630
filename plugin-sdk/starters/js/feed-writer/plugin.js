import { described, feedWriter, optional, string } from "./sdk/index.js";

export default feedWriter({
  version: "0.1.0",
  summary: "Adds a tag to each entry.",
  settings: {
    tag: described("Added to every entry.", optional(string)),
  },

  write(event, feed, draft, { tag }) {
    if (tag !== undefined) {
      draft.tags.push(tag);
    }
    return [draft];
  },
});
