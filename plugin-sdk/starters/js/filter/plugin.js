import { described, drop, filter, keep, optional, string } from "./sdk/index.js";

export default filter({
  version: "0.1.0",
  summary: "Keeps the events of one ward.",
  settings: {
    ward: described("Without one, every event is kept.", optional(string)),
  },

  evaluate(event, { ward }) {
    if (ward !== undefined && event.attributes.get("ward") !== ward) {
      return drop("it is not of this ward");
    }
    return keep();
  },
});
