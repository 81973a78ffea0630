// What a feedweir plugin in C is written against. wit/plugin.wit describes every field.
//
// Never free anything. What you are given or make here during plugin_configure lasts as long as
// the instance; during any other call it lasts until feedweir has read the result. A result must
// not point into your stack.
#ifndef FEEDWEIR_H
#define FEEDWEIR_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// UTF-8, which may hold NUL bytes: `length` counts, and strlen, strcmp and %s may stop short.
// `data` is NULL for text that is absent. Any other text from this SDK is followed by a NUL.
typedef struct {
    const char *data;
    size_t length;
} fw_text;

typedef struct {
    fw_text name, href;
} fw_link;

typedef struct {
    fw_text name, value;
} fw_pair;

typedef struct {
    fw_text *items;
    size_t count;
} fw_texts;

typedef struct {
    fw_link *items;
    size_t count;
} fw_links;

typedef struct {
    fw_pair *items;
    size_t count;
} fw_pairs;

// One change to one resource, as a source reported it. `subject` and `title` may be absent.
typedef struct {
    fw_text id, source, kind, action, uuid, subject, time;
    fw_pairs attributes;
    fw_text title;
    fw_links links;
    fw_texts tags;
} fw_event;

// The item of the feed configuration that the event's kind selected.
typedef struct {
    fw_text title, category;
    fw_links link_templates;
    fw_text config;
} fw_feed;

// What a route publishes. `content` may be absent. A copy shares the items of its lists with the
// original, but adding to one does not add to the other.
typedef struct {
    fw_text kind, action, uuid, title, category;
    fw_links links;
    fw_texts tags;
    fw_pairs attributes;
    fw_text content;
} fw_entry;

typedef struct {
    fw_entry *items;
    size_t count;
} fw_entries;

// Met if a field of the event matches one of the patterns, in which * is any text and letter case
// does not count. FW_TAG is any one of the event's tags. `attribute` names an FW_ATTRIBUTE.
typedef struct {
    enum { FW_SOURCE, FW_KIND, FW_ACTION, FW_UUID, FW_SUBJECT, FW_TAG, FW_ATTRIBUTE } field;
    fw_text attribute;
    fw_texts any_of;
    // Also met if the event lacks the field.
    bool or_absent;
} fw_condition;

typedef struct {
    fw_condition *items;
    size_t count;
} fw_conditions;

// Selects an event that meets every condition of at least one of its lists.
typedef struct {
    fw_conditions *items;
    size_t count;
} fw_selector;

// An entry, as its route has published it. `subject` and `content` may be absent.
typedef struct {
    fw_text id, kind, action, uuid, subject, time, title, category;
    fw_links links;
    fw_texts tags;
    fw_pairs attributes;
    fw_text content;
} fw_published;

// What a server answered. The body may be any bytes, and `content_type` may be absent.
typedef struct {
    int status;
    fw_text content_type, body;
} fw_reply;

// A request to a webhook, a message to a broker, or a line of a file. The body may be any bytes,
// and the other texts may be absent.
typedef struct {
    fw_text body, method, path, key;
    fw_pairs headers;
} fw_message;

typedef struct {
    fw_message *items;
    size_t count;
} fw_messages;

// What a plugin's function returns. The functions under "Results" make one.
typedef struct {
    enum { FW_OK, FW_FAILED, FW_KEEP, FW_DROP, FW_LINKS, FW_ENTRIES, FW_MESSAGES } kind;
    union {
        fw_text message;
        fw_texts tags;
        fw_links links;
        fw_entries entries;
        fw_messages messages;
    };
} fw_result;

// --- Yours to define: the first, and the one of your plugin's kind. Any may return fw_fail.

// A plugin may define these, to describe itself.
extern const char *plugin_version, *plugin_summary;
// Called first on every instance, with a JSON object. Returns fw_ok.
fw_result plugin_configure(fw_text settings);
// A filter. Returns fw_keep, fw_keep_tagged or fw_drop.
fw_result plugin_evaluate(const fw_event *event);
// A filter may also say which events it may keep. It is then not called for the others. With
// (fw_selector){0}, it has no selector.
fw_selector plugin_select(void);
// A feed builder. Returns fw_give_links.
fw_result plugin_links(const fw_event *event, const fw_feed *feed);
// A feed writer. Returns fw_give_entries, with none, one or up to 1,000 in place of the draft.
fw_result plugin_write(const fw_event *event, const fw_feed *feed, fw_entry draft);
// A processor. Returns fw_give_messages, with none, one or up to 1,000. The record is NULL if it has
// been deleted, or if the sink has no `fetch`.
fw_result plugin_process(const fw_published *entry, const fw_reply *record);

// --- Text. Wherever a function takes an fw_text, the macros at the end let it take a C string.

// An fw_text as it is, or a copy of a C string. NULL gives absent text.
#define FW_TEXT(text) _Generic((text), fw_text: fw_same_text, default: fw_copy_string)(text)
// Absent text equals only absent text.
bool fw_equal(fw_text a, fw_text b);
bool fw_starts_with(fw_text text, fw_text prefix);
// Absent text counts as empty.
fw_text fw_concat(fw_text a, fw_text b);
// As printf, at any length. %s stops at a NUL, so join an event's text with fw_concat.
__attribute__((format(printf, 1, 2))) fw_text fw_format(const char *format, ...);
// Zeroed memory that needs no freeing. It is never NULL: running out ends the call.
__attribute__((returns_nonnull)) void *fw_allocate(size_t count, size_t size);

// --- Results

fw_result fw_ok(void);
// Refuses the settings, or parks the event. The admin sees the message.
fw_result fw_fail(fw_text message);
fw_result fw_keep(void);
fw_result fw_keep_tagged(fw_texts tags);
// The reason may be NULL.
fw_result fw_drop(fw_text reason);
fw_result fw_give_links(fw_links links);
fw_result fw_give_entries(fw_entries entries);
fw_result fw_give_messages(fw_messages messages);

// --- Lists. An empty one is {0}.

void fw_add_text(fw_texts *list, fw_text text);
void fw_add_link(fw_links *list, fw_text name, fw_text href);
void fw_add_pair(fw_pairs *list, fw_text name, fw_text value);
void fw_add_entry(fw_entries *list, fw_entry entry);
void fw_add_message(fw_messages *list, fw_message message);
// fw_select_when(&selector, fw_attribute_is("ward", ward), …) adds a list of conditions.
#define fw_select_when(selector, ...)                               \
    fw_add_conditions(selector, (const fw_condition[]){__VA_ARGS__}, \
                      sizeof((const fw_condition[]){__VA_ARGS__}) / sizeof(fw_condition))
// A condition with one pattern.
fw_condition fw_attribute_is(fw_text name, fw_text pattern);

// --- Events and links

// Absent if the event has no such attribute.
fw_text fw_attribute(const fw_event *event, fw_text name);
// Percent-encodes a value, so that it stays one path segment or one query value.
fw_text fw_encode(fw_text value);
// Fills {uuid}, %s, {subject} and {ATTRIBUTE} in a template, each percent-encoded. A placeholder
// whose value is absent, empty, "." or ".." stays, and feedweir parks an event whose link has one.
fw_text fw_fill(const fw_event *event, fw_text pattern);
// The links that feedweir gives with no builder: the templates filled from the event or, if there
// are none, the links that the event came with. The list is a copy, and yours to change.
fw_links fw_feed_links(const fw_feed *feed, const fw_event *event);

// --- A processor's lookups

typedef enum { FW_FETCH, FW_DESTINATION } fw_server;
// GETs a path, with any query, below the URL of one of the sink's servers. Gives fw_ok, or fw_fail
// for a path that may not be asked for. If the server is down, it never returns: the processor is
// called again later.
fw_result fw_get(fw_server server, fw_text path, fw_reply *reply);

// --- Settings and other JSON

// The text as a JSON string, with its quotes. Absent text gives null.
fw_text fw_json_string(fw_text text);

// A member of a JSON object, and the one variable that it is read into. If the member is missing
// or null, the variable keeps its value.
typedef struct {
    const char *name;
    fw_text *text;
    fw_texts *texts;
    bool *boolean;
    int64_t *integer;
    double *number;
    // Any value, as its JSON text; a nested object can be read from that in turn.
    fw_text *json;
    // What a setting is for, in a sentence for the admin.
    const char *doc;
} fw_member;

// fw_read_settings(settings, {"ward", .text = &ward}, {"limit", .integer = &limit})
// Gives fw_ok, or fw_fail for a member that is not listed or is of the wrong type.
#define fw_read_settings(json, ...) FW_READ(json, true, __VA_ARGS__)
// The same, but passes over members that are not listed: for feed->config, or an attribute.
#define fw_read_members(json, ...) FW_READ(json, false, __VA_ARGS__)

// --- The log. What you print goes there too.

typedef enum { FW_DEBUG, FW_INFO, FW_WARN, FW_ERROR } fw_level;
void fw_log(fw_level level, fw_text message);

// --- What the macros are made of

void fw_add_conditions(fw_selector *selector, const fw_condition *conditions, size_t count);
fw_text fw_same_text(fw_text text);
fw_text fw_copy_string(const char *string);
fw_result fw_read_object(fw_text json, bool refuse_unknown, const fw_member *members, size_t count);

// The blank first member lets the list be empty.
#define FW_READ(json, refuse_unknown, ...)                                               \
    fw_read_object(json, refuse_unknown, (const fw_member[]){{0}, __VA_ARGS__} + 1,      \
                   sizeof((const fw_member[]){{0}, __VA_ARGS__}) / sizeof(fw_member) - 1)

#define fw_equal(a, b) fw_equal(FW_TEXT(a), FW_TEXT(b))
#define fw_starts_with(text, prefix) fw_starts_with(FW_TEXT(text), FW_TEXT(prefix))
#define fw_concat(a, b) fw_concat(FW_TEXT(a), FW_TEXT(b))
#define fw_fail(message) fw_fail(FW_TEXT(message))
#define fw_drop(reason) fw_drop(FW_TEXT(reason))
#define fw_add_text(list, text) fw_add_text(list, FW_TEXT(text))
#define fw_add_link(list, name, href) fw_add_link(list, FW_TEXT(name), FW_TEXT(href))
#define fw_add_pair(list, name, value) fw_add_pair(list, FW_TEXT(name), FW_TEXT(value))
#define fw_attribute(event, name) fw_attribute(event, FW_TEXT(name))
#define fw_attribute_is(name, pattern) fw_attribute_is(FW_TEXT(name), FW_TEXT(pattern))
#define fw_encode(value) fw_encode(FW_TEXT(value))
#define fw_fill(event, pattern) fw_fill(event, FW_TEXT(pattern))
#define fw_get(server, path, reply) fw_get(server, FW_TEXT(path), reply)
#define fw_json_string(text) fw_json_string(FW_TEXT(text))
#define fw_log(level, message) fw_log(level, FW_TEXT(message))

#endif
