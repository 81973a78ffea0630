#include "abi.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The extra byte is the NUL that follows a string.
ABI_EXPORT("cabi_realloc") void *abi_realloc(void *old, size_t old_size, size_t align, size_t size) {
    (void)align;
    void *fresh = fw_allocate(size + 1, 1);
    return old_size ? memcpy(fresh, old, old_size < size ? old_size : size) : fresh;
}

// The WASI adapter takes its stack and its state on first use, and they must outlast that call.
ABI_EXPORT("cabi_realloc_adapter") void *abi_realloc_adapter(void *old, size_t old_size, size_t align, size_t size) {
    (void)old_size;
    (void)align;
    return realloc(old, size);
}

__attribute__((import_module("feedweir:plugin/log@1.1.0"), import_name("log"))) void
abi_log(fw_level level, const char *message, size_t length);

void(fw_log)(fw_level level, fw_text message) {
    abi_log(level, message.data, message.length);
}

fw_event abi_lift_event(const abi_event *e) {
    return (fw_event){e->id,   e->source,     e->kind, e->action, e->uuid, abi_lift_option(e->subject),
                      e->time, e->attributes, abi_lift_option(e->title), e->links, e->tags};
}

abi_result *abi_answer(abi_result result) {
    static abi_result answer;
    answer = result;
    return &answer;
}

abi_result *abi_refuse(fw_result result, const char *complaint) {
    fw_text error = result.kind == FW_FAILED ? result.message : FW_TEXT(complaint);
    return abi_answer((abi_result){.is_error = true, .error = error});
}

abi_result *abi_configure(fw_text settings) {
    // Nothing would flush a buffer, as a plugin never exits; feedweir joins the pieces into lines.
    (void)setvbuf(stdout, NULL, _IONBF, 0);
    fw_result result = plugin_configure(settings);
    abi_result *answer = result.kind == FW_OK ? abi_answer((abi_result){0})
                                              : abi_refuse(result, "plugin_configure must return fw_ok or fw_fail");
    abi_keep_memory();
    return answer;
}
