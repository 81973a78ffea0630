// What the component exports. The build starts here.

// Before the plugin, which may use the console that this installs.
import * as glue from "./glue.js";
import { Event, Feed } from "./model.js";
import plugin from "../plugin.js";

/** @import { Values } from "./settings.js" */

/** @type {Values<NonNullable<typeof plugin.settings>>} */
let settings;

export const feedBuilder = {
  /** @param {string} json */
  configure(json) {
    settings = glue.configure(plugin, json);
  },

  /**
   * @param {ConstructorParameters<typeof Event>[0]} event
   * @param {ConstructorParameters<typeof Feed>[0]} feed
   */
  links(event, feed) {
    return glue.guard(() =>
      glue.linksOut(plugin.links(new Event(event), new Feed(feed), settings), "what links returns"),
    );
  },
};

export const description = { describe: () => glue.describe(plugin) };
