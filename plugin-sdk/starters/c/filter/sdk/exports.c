#include "abi.h"

struct arguments {
    abi_event event;
};

ABI_INTERFACE("feedweir:plugin/filter@1.1.0", "evaluate");

abi_result *abi_work(const struct arguments *arguments) {
    fw_event event = abi_lift_event(&arguments->event);
    fw_result result = plugin_evaluate(&event);
    if (result.kind == FW_KEEP) {
        return abi_answer((abi_result){.verdict = {.tags = result.tags}});
    }
    if (result.kind == FW_DROP) {
        return abi_answer((abi_result){.verdict = {.is_drop = true, .reason = abi_lower_option(result.message)}});
    }
    return abi_refuse(result, "plugin_evaluate must return fw_keep, fw_keep_tagged, fw_drop or fw_fail");
}

// The plugin's own takes the place of this one.
__attribute__((weak)) fw_selector plugin_select(void) {
    return (fw_selector){0};
}

ABI_EXPORT("feedweir:plugin/selector@1.1.0#select") void *abi_select(void) {
    static struct {
        bool is_error;
        struct {
            bool is_some;
            fw_selector selector;
        } value;
    } answer;
    answer.value.selector = plugin_select();
    answer.value.is_some = answer.value.selector.count > 0;
    abi_keep_memory();
    return &answer;
}
