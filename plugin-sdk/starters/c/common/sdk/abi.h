// The component model's canonical ABI for wit/plugin.wit. Only the SDK includes this.
//
// On wasm32 it lays a record out as C does a struct, and a string or a list as an address and a
// length. So most of feedweir.h's types cross as they are, and only options need converting.
#ifndef FEEDWEIR_ABI_H
#define FEEDWEIR_ABI_H

#include "feedweir.h"

_Static_assert(sizeof(void *) == 4 && sizeof(fw_text) == 8, "a plugin is built for wasm32");

typedef struct {
    bool is_some;
    fw_text text;
} abi_option;

typedef struct {
    fw_text id, source, kind, action, uuid;
    abi_option subject;
    fw_text time;
    fw_pairs attributes;
    abi_option title;
    fw_links links;
    fw_texts tags;
} abi_event;

typedef struct {
    fw_text kind, action, uuid, title, category;
    fw_links links;
    fw_texts tags;
    fw_pairs attributes;
    abi_option content;
} abi_entry;

typedef struct {
    bool is_error;
    union {
        fw_text error;
        struct {
            bool is_drop;
            union {
                fw_texts tags;
                abi_option reason;
            };
        } verdict;
        fw_links links;
        struct {
            abi_entry *items;
            size_t count;
        } entries;
        struct {
            struct abi_message *items;
            size_t count;
        } messages;
    };
} abi_result;

static inline fw_text abi_lift_option(abi_option option) {
    return option.is_some ? option.text : (fw_text){0};
}

static inline abi_option abi_lower_option(fw_text text) {
    return (abi_option){text.data != NULL, text};
}

fw_event abi_lift_event(const abi_event *event);
abi_result *abi_configure(fw_text settings);
abi_result *abi_answer(abi_result result);
// The answer to fw_fail, or to a result of the wrong kind, which `complaint` describes.
abi_result *abi_refuse(fw_result result, const char *complaint);
// While this is set, fw_read_settings only hands its members to abi_describe_settings, and fails.
extern bool abi_is_describing;
void abi_describe_settings(const fw_member *members, size_t count);
// Ends a call: frees what it allocated, or keeps that for good.
void abi_free_memory(void);
void abi_keep_memory(void);

// Exports `configure` and `function` of an interface, with the function that the host calls once
// it has read a result. A definition of abi_work must follow.
#define ABI_EXPORT(name) __attribute__((export_name(name)))
#define ABI_INTERFACE(interface, function)                                                  \
    ABI_EXPORT(interface "#configure")                                                      \
    abi_result *abi_setup(const char *settings, size_t length) {                            \
        return abi_configure((fw_text){settings, length});                                  \
    }                                                                                       \
    ABI_EXPORT("cabi_post_" interface "#" function) void abi_after_work(void *result) {     \
        (void)result;                                                                       \
        abi_free_memory();                                                                  \
    }                                                                                       \
    ABI_EXPORT(interface "#" function) abi_result *abi_work(const struct arguments *arguments)

#endif
