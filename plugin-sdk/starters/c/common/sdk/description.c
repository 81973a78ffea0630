// Describes the plugin. Its settings are learned by letting plugin_configure run up to fw_read_settings.
#include "abi.h"

// The plugin's own take the place of these.
__attribute__((weak)) const char *plugin_version;
__attribute__((weak)) const char *plugin_summary;

bool abi_is_describing;
static fw_text schema;

static const char *type_of(const fw_member *member) {
    return member->text      ? "\"type\":\"string\","
           : member->texts   ? "\"type\":\"array\",\"items\":{\"type\":\"string\"},"
           : member->boolean ? "\"type\":\"boolean\","
           : member->integer ? "\"type\":\"integer\","
           : member->number  ? "\"type\":\"number\","
                             : "";
}

static const char *quoted(const char *text) {
    return text ? fw_json_string(FW_TEXT(text)).data : "null";
}

void abi_describe_settings(const fw_member *members, size_t count) {
    fw_text all = FW_TEXT("");
    for (const fw_member *member = members; member < members + count; member++) {
        all = fw_format("%s%s%s:{%s\"description\":%s}", all.data, member == members ? "" : ",",
                        quoted(member->name), type_of(member), quoted(member->doc ? member->doc : ""));
    }
    schema = fw_format("{\"type\":\"object\",\"properties\":{%s},\"additionalProperties\":false}", all.data);
}

ABI_EXPORT("feedweir:plugin/description@1.1.0#describe") abi_result *abi_describe(void) {
    abi_is_describing = true;
    (void)plugin_configure(FW_TEXT("{}"));
    abi_is_describing = false;
    fw_text json = fw_format("{\"version\":%s,\"summary\":%s,\"settings\":%s}", quoted(plugin_version),
                             quoted(plugin_summary), schema.data ? schema.data : "null");
    abi_keep_memory();
    // A text lies where an error would.
    return abi_answer((abi_result){.error = json});
}
