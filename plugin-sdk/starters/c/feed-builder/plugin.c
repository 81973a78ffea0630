#include "sdk/feedweir.h"

const char *plugin_version = "0.1.0";
const char *plugin_summary = "Puts a base before each link.";

static fw_text base;

fw_result plugin_configure(fw_text settings) {
    return fw_read_settings(settings, {"base", .text = &base, .doc = "Put before every link."});
}

fw_result plugin_links(const fw_event *event, const fw_feed *feed) {
    fw_links links = fw_feed_links(feed, event);
    for (size_t i = 0; i < links.count; i++) {
        links.items[i].href = fw_concat(base, links.items[i].href);
    }
    return fw_give_links(links);
}
