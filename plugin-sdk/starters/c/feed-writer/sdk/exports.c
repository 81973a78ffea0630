#include "abi.h"

struct arguments {
    abi_event event;
    fw_feed feed;
    abi_entry draft;
};

ABI_INTERFACE("feedweir:plugin/feed-writer@1.1.0", "write");

static fw_entry lift_entry(const abi_entry *e) {
    return (fw_entry){e->kind,  e->action, e->uuid,       e->title, e->category,
                      e->links, e->tags,   e->attributes, abi_lift_option(e->content)};
}

static abi_entry lower_entry(const fw_entry *e) {
    return (abi_entry){e->kind,  e->action, e->uuid,       e->title, e->category,
                       e->links, e->tags,   e->attributes, abi_lower_option(e->content)};
}

abi_result *abi_work(const struct arguments *arguments) {
    fw_event event = abi_lift_event(&arguments->event);
    fw_result result = plugin_write(&event, &arguments->feed, lift_entry(&arguments->draft));
    if (result.kind != FW_ENTRIES) {
        return abi_refuse(result, "plugin_write must return fw_give_entries or fw_fail");
    }
    abi_entry *entries = fw_allocate(result.entries.count, sizeof *entries);
    for (size_t i = 0; i < result.entries.count; i++) {
        entries[i] = lower_entry(&result.entries.items[i]);
    }
    return abi_answer((abi_result){.entries = {entries, result.entries.count}});
}
