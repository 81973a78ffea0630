import { feedBuilder, optional, string } from "./sdk/index.js";

export default feedBuilder({
  settings: {
    // Put before every link.
    base: optional(string),
  },

  links(event, feed, { base = "" }) {
    return feed.links(event).map(({ name, href }) => ({ name, href: base + href }));
  },
});
