// Describes the events that a filter may keep, so that feedweir can skip the others.

/** @typedef {"source" | "kind" | "action" | "uuid" | "subject" | "tag"} FieldName */
/** @typedef {{ field: { tag: string, val?: string }, anyOf: string[], orAbsent: boolean }} Condition */

/**
 * An event is selected if it meets every condition of at least one of the arrays.
 * @typedef {Condition[][]} Selector
 */

/**
 * The attribute matches one of the patterns, in which `*` is any text and letter case does not count.
 * @param {string} name
 * @param {string[]} anyOf
 * @returns {Condition}
 */
export const attribute = (name, anyOf, { orAbsent = false } = {}) => ({
  field: { tag: "attribute", val: name },
  anyOf,
  orAbsent,
});

/**
 * As `attribute`, for another part of the event. `tag` is any one of its tags.
 * @param {FieldName} name
 * @param {string[]} anyOf
 * @returns {Condition}
 */
export const field = (name, anyOf, { orAbsent = false } = {}) => ({ field: { tag: name }, anyOf, orAbsent });
