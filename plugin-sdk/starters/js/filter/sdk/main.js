// What the component exports. The build starts here.

// Before the plugin, which may use the console that this installs.
import * as glue from "./glue.js";
import { Event } from "./model.js";
import plugin from "../plugin.js";

/** @import { Values } from "./settings.js" */

/** @type {Values<NonNullable<typeof plugin.settings>>} */
let settings;

export const filter = {
  /** @param {string} json */
  configure(json) {
    settings = glue.configure(plugin, json);
  },

  /** @param {ConstructorParameters<typeof Event>[0]} event */
  evaluate(event) {
    return glue.guard(() => {
      const verdict = plugin.evaluate(new Event(event), settings);
      switch (verdict?.keep) {
        case true:
          return { tag: "keep", val: glue.tagsOut(verdict.tags) };
        case false:
          return { tag: "drop", val: glue.optionalText(verdict.reason, "the reason") };
        default:
          return glue.wrongType(verdict, "what evaluate returns", "keep() or drop()");
      }
    });
  },
};
