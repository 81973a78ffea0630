#include "sdk/feedweir.h"

const char *plugin_version = "0.1.0";
const char *plugin_summary = "Keeps the events of one ward.";

static fw_text ward;

fw_result plugin_configure(fw_text settings) {
    return fw_read_settings(settings, {"ward", .text = &ward, .doc = "Without one, every event is kept."});
}

fw_result plugin_evaluate(const fw_event *event) {
    if (ward.data && !fw_equal(fw_attribute(event, "ward"), ward)) {
        return fw_drop("it is not of this ward");
    }
    return fw_keep();
}
