// What the component exports. The build starts here.

// Before the plugin, which may use the console that this installs.
import * as glue from "./glue.js";
import { Event } from "./model.js";
import plugin from "../plugin.js";

/** @import { Condition } from "./selector.js" */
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

export const selector = {
  select() {
    return glue.guard(() => {
      const given = plugin.select?.(settings) ?? null;
      if (given === null) {
        return null;
      }
      return glue.array(given, "a selector").map((all) => glue.array(all, "each part of a selector").map(test));
    });
  },
};

const FIELDS = ["source", "kind", "action", "uuid", "subject", "tag"];

/** @type {(condition: Condition) => Condition} */
function test(condition) {
  const { tag, val } = condition?.field ?? glue.wrongType(condition, "a condition", "attribute() or field()");
  if (tag !== "attribute" && !FIELDS.includes(tag)) {
    throw new TypeError(`an event has no field "${tag}", only ${FIELDS.join(", ")}`);
  }
  return {
    field: tag === "attribute" ? { tag, val: glue.text(val, "an attribute's name") } : { tag },
    anyOf: glue.array(condition.anyOf, "the patterns").map((pattern) => glue.text(pattern, "a pattern")),
    orAbsent: Boolean(condition.orAbsent),
  };
}

export const description = { describe: () => glue.describe(plugin) };
