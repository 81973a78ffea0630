#include "abi.h"

// Text and bytes are laid out alike.
typedef struct {
    bool is_bytes;
    fw_text bytes;
} abi_body;

typedef struct {
    uint16_t status;
    abi_option content_type;
    abi_body body;
} abi_reply;

struct abi_message {
    abi_body body;
    abi_option method, path, key;
    fw_pairs headers;
};

struct arguments {
    fw_text id, kind, action, uuid;
    abi_option subject;
    fw_text time, title, category;
    fw_links links;
    fw_texts tags;
    fw_pairs attributes;
    abi_option content;
    bool has_record;
    abi_reply record;
};

struct lookup {
    bool is_error;
    union {
        fw_text error;
        abi_reply reply;
    };
};

ABI_INTERFACE("feedweir:plugin/processor@1.1.0", "process");

__attribute__((import_module("feedweir:plugin/lookup@1.1.0"), import_name("get"))) void
abi_get(fw_server server, const char *path, size_t length, struct lookup *result);

static fw_reply lift_reply(const abi_reply *reply) {
    return (fw_reply){reply->status, abi_lift_option(reply->content_type), reply->body.bytes};
}

fw_result(fw_get)(fw_server server, fw_text path, fw_reply *reply) {
    struct lookup result = {0};
    abi_get(server, path.data, path.length, &result);
    if (result.is_error) {
        return fw_fail(result.error);
    }
    *reply = lift_reply(&result.reply);
    return fw_ok();
}

abi_result *abi_work(const struct arguments *arguments) {
    const struct arguments *a = arguments;
    fw_published entry = {a->id,    a->kind, a->action,     a->uuid, abi_lift_option(a->subject), a->time, a->title, a->category,
                          a->links, a->tags, a->attributes, abi_lift_option(a->content)};
    fw_reply record = a->has_record ? lift_reply(&a->record) : (fw_reply){0};
    fw_result result = plugin_process(&entry, a->has_record ? &record : NULL);
    if (result.kind != FW_MESSAGES) {
        return abi_refuse(result, "plugin_process must return fw_give_messages or fw_fail");
    }
    struct abi_message *messages = fw_allocate(result.messages.count, sizeof *messages);
    for (size_t i = 0; i < result.messages.count; i++) {
        const fw_message *m = &result.messages.items[i];
        messages[i] = (struct abi_message){
            {true, m->body}, abi_lower_option(m->method), abi_lower_option(m->path), abi_lower_option(m->key), m->headers};
    }
    return abi_answer((abi_result){.messages = {messages, result.messages.count}});
}
