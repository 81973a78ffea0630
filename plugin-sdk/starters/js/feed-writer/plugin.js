import { feedWriter, optional, string } from "./sdk/index.js";

export default feedWriter({
  settings: {
    // Added to every entry.
    tag: optional(string),
  },

  write(event, feed, draft, { tag }) {
    if (tag !== undefined) {
      draft.tags.push(tag);
    }
    return [draft];
  },
});
