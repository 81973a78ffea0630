// Text, results and links. A name in parentheses is the function, and not the macro of that name.
#include "feedweir.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Unlike FW_TEXT, it allocates nothing.
#define LITERAL(string) ((fw_text){string, sizeof(string) - 1})

static const char hex[] = "0123456789ABCDEF";

fw_text fw_same_text(fw_text text) {
    return text;
}

fw_text fw_copy_string(const char *string) {
    if (!string) {
        return (fw_text){0};
    }
    size_t length = strlen(string);
    return (fw_text){memcpy(fw_allocate(length + 1, 1), string, length), length};
}

bool(fw_equal)(fw_text a, fw_text b) {
    return a.data && b.data ? a.length == b.length && memcmp(a.data, b.data, a.length) == 0 : a.data == b.data;
}

bool(fw_starts_with)(fw_text text, fw_text prefix) {
    return text.data && prefix.data && text.length >= prefix.length &&
           memcmp(text.data, prefix.data, prefix.length) == 0;
}

// With no `out`, these only measure. Each gives the length after what it adds.
static size_t put(char *out, size_t at, fw_text text) {
    if (out && text.data) {
        memcpy(out + at, text.data, text.length);
    }
    return at + text.length;
}

static size_t put_encoded(char *out, size_t at, fw_text value) {
    for (size_t i = 0; i < value.length; i++) {
        unsigned char c = (unsigned char)value.data[i];
        bool is_plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '-' ||
                        c == '.' || c == '_' || c == '~';
        const char escape[] = {'%', hex[c >> 4], hex[c & 15]};
        at = put(out, at, is_plain ? (fw_text){value.data + i, 1} : (fw_text){escape, sizeof escape});
    }
    return at;
}

static size_t put_escaped(char *out, size_t at, fw_text text) {
    for (size_t i = 0; i < text.length; i++) {
        unsigned char c = (unsigned char)text.data[i];
        const char escape[] = {'\\', 'u', '0', '0', hex[c >> 4], hex[c & 15]};
        bool is_plain = c >= ' ' && c != '"' && c != '\\';
        at = put(out, at, is_plain ? (fw_text){text.data + i, 1} : (fw_text){escape, sizeof escape});
    }
    return at;
}

fw_text(fw_json_string)(fw_text text) {
    if (!text.data) {
        return LITERAL("null");
    }
    char *out = fw_allocate(put_escaped(NULL, 0, text) + 3, 1);
    return (fw_text){out, put(out, put_escaped(out, put(out, 0, LITERAL("\"")), text), LITERAL("\""))};
}

fw_text(fw_concat)(fw_text a, fw_text b) {
    char *out = fw_allocate(a.length + b.length + 1, 1);
    return (fw_text){out, put(out, put(out, 0, a), b)};
}

fw_text fw_format(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    if (length < 0) {
        fw_log(FW_ERROR, "fw_format cannot format its arguments");
        abort();
    }
    char *out = fw_allocate((size_t)length + 1, 1);
    va_start(arguments, format);
    (void)vsnprintf(out, (size_t)length + 1, format, arguments);
    va_end(arguments);
    return (fw_text){out, (size_t)length};
}

fw_result fw_ok(void) {
    return (fw_result){.kind = FW_OK};
}

fw_result(fw_fail)(fw_text message) {
    return (fw_result){.kind = FW_FAILED, .message = message};
}

fw_result fw_keep(void) {
    return (fw_result){.kind = FW_KEEP, .tags = {0}};
}

fw_result fw_keep_tagged(fw_texts tags) {
    return (fw_result){.kind = FW_KEEP, .tags = tags};
}

fw_result(fw_drop)(fw_text reason) {
    return (fw_result){.kind = FW_DROP, .message = reason};
}

fw_result fw_give_links(fw_links links) {
    return (fw_result){.kind = FW_LINKS, .links = links};
}

fw_result fw_give_entries(fw_entries entries) {
    return (fw_result){.kind = FW_ENTRIES, .entries = entries};
}

fw_result fw_give_messages(fw_messages messages) {
    return (fw_result){.kind = FW_MESSAGES, .messages = messages};
}

fw_text(fw_attribute)(const fw_event *event, fw_text name) {
    for (size_t i = 0; i < event->attributes.count; i++) {
        if (fw_equal(event->attributes.items[i].name, name)) {
            return event->attributes.items[i].value;
        }
    }
    return (fw_text){0};
}

fw_text(fw_encode)(fw_text value) {
    char *out = fw_allocate(put_encoded(NULL, 0, value) + 1, 1);
    return (fw_text){out, put_encoded(out, 0, value)};
}

static fw_text value_of(const fw_event *event, fw_text name) {
    if (fw_equal(name, LITERAL("uuid"))) {
        return event->uuid;
    }
    return fw_equal(name, LITERAL("subject")) ? event->subject : fw_attribute(event, name);
}

static size_t put_filled(char *out, const fw_event *event, fw_text pattern) {
    const char *text = pattern.data;
    const char *open = NULL;
    const char *rest = text;
    size_t length = 0;
    for (size_t at = 0; at < pattern.length; at++) {
        fw_text value = {0};
        const char *start = open;
        if (text[at] == '%' && at + 1 < pattern.length && text[at + 1] == 's') {
            start = text + at++;
            value = event->uuid;
            open = NULL;
        } else if (text[at] == '{') {
            open = text + at;
        } else if (text[at] == '}') {
            if (open && text + at > open + 1) {
                value = value_of(event, (fw_text){open + 1, (size_t)(text + at - open - 1)});
            }
            open = NULL;
        }
        // However it is encoded, clients would follow a link with such a value to another resource.
        if (value.length > 0 && !fw_equal(value, LITERAL(".")) && !fw_equal(value, LITERAL(".."))) {
            length = put(out, length, (fw_text){rest, (size_t)(start - rest)});
            length = put_encoded(out, length, value);
            rest = text + at + 1;
        }
    }
    return put(out, length, (fw_text){rest, pattern.length - (size_t)(rest - text)});
}

fw_text(fw_fill)(const fw_event *event, fw_text pattern) {
    char *out = fw_allocate(put_filled(NULL, event, pattern) + 1, 1);
    return (fw_text){out, put_filled(out, event, pattern)};
}

fw_links fw_feed_links(const fw_feed *feed, const fw_event *event) {
    bool has_templates = feed->link_templates.count > 0;
    fw_links from = has_templates ? feed->link_templates : event->links;
    fw_links links = {fw_allocate(from.count, sizeof(fw_link)), from.count};
    for (size_t i = 0; i < from.count; i++) {
        fw_link link = from.items[i];
        links.items[i] = (fw_link){link.name, has_templates ? fw_fill(event, link.href) : link.href};
    }
    return links;
}

fw_condition(fw_attribute_is)(fw_text name, fw_text pattern) {
    fw_condition condition = {.field = FW_ATTRIBUTE, .attribute = name};
    fw_add_text(&condition.any_of, pattern);
    return condition;
}
