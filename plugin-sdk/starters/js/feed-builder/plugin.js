import { described, feedBuilder, optional, string } from "./sdk/index.js";

export default feedBuilder({
  version: "0.1.0",
  summary: "Puts a base before each link.",
  settings: {
    base: described("Put before every link.", optional(string)),
  },

  links(event, feed, { base = "" }) {
    return feed.links(event).map(({ name, href }) => ({ name, href: base + href }));
  },
});
