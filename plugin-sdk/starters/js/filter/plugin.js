import { drop, filter, keep, optional, string } from "./sdk/index.js";

export default filter({
  settings: {
    // Without one, every event is kept.
    ward: optional(string),
  },

  evaluate(event, { ward }) {
    if (ward !== undefined && event.attributes.get("ward") !== ward) {
      return drop("it is not of this ward");
    }
    return keep();
  },
});
