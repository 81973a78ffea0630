#include "sdk/feedweir.h"

const char *plugin_version = "0.1.0";
const char *plugin_summary = "Adds a tag to each entry.";

static fw_text tag;

fw_result plugin_configure(fw_text settings) {
    return fw_read_settings(settings, {"tag", .text = &tag, .doc = "Added to every entry."});
}

fw_result plugin_write(const fw_event *event, const fw_feed *feed, fw_entry draft) {
    (void)event;
    (void)feed;
    if (tag.data) {
        fw_add_text(&draft.tags, tag);
    }
    fw_entries entries = {0};
    fw_add_entry(&entries, draft);
    return fw_give_entries(entries);
}
