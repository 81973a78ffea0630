#include "sdk/feedweir.h"

const char *plugin_version = "0.1.0";
const char *plugin_summary = "Turns an order into a lab's own JSON.";

static fw_text clinic;

fw_result plugin_configure(fw_text settings) {
    return fw_read_settings(settings, {"clinic", .text = &clinic, .doc = "Named in every order."});
}

fw_result plugin_process(const fw_published *entry, const fw_reply *record) {
    fw_messages messages = {0};
    if (!record) {
        return fw_give_messages(messages);
    }
    fw_text concept = {0}, uuid = {0}, code = {0};
    if (fw_read_members(record->body, {"concept", .json = &concept}).kind != FW_OK || !concept.data ||
        fw_read_members(concept, {"uuid", .text = &uuid}).kind != FW_OK || !uuid.data) {
        return fw_fail("the order has no concept");
    }
    fw_reply found;
    fw_result asked = fw_get(FW_DESTINATION, fw_concat("codes/", fw_encode(uuid)), &found);
    if (asked.kind != FW_OK) {
        return asked;
    }
    if (found.status != 200 || fw_read_members(found.body, {"code", .text = &code}).kind != FW_OK) {
        return fw_fail(fw_concat("the lab has no code for ", uuid));
    }
    fw_text body = fw_format("{\"order\":%s,\"patient\":%s,\"test\":%s,\"clinic\":%s}",
                             fw_json_string(entry->uuid).data, fw_json_string(entry->subject).data,
                             fw_json_string(code).data, fw_json_string(clinic).data);
    fw_add_message(&messages, (fw_message){.body = body, .path = FW_TEXT("orders")});
    return fw_give_messages(messages);
}
