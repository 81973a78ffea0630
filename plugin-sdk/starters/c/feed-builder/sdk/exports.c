#include "abi.h"

struct arguments {
    abi_event event;
    fw_feed feed;
};

ABI_INTERFACE("feedweir:plugin/feed-builder@1.1.0", "links");

abi_result *abi_work(const struct arguments *arguments) {
    fw_event event = abi_lift_event(&arguments->event);
    fw_result result = plugin_links(&event, &arguments->feed);
    if (result.kind != FW_LINKS) {
        return abi_refuse(result, "plugin_links must return fw_give_links or fw_fail");
    }
    return abi_answer((abi_result){.links = result.links});
}
