// The memory of one call, and lists that grow in it.
#include "abi.h"

#include <stdlib.h>
#include <string.h>

// Shorter lists are copied on every addition, which keeps the search in `grow` short.
enum { LONG_LIST = 8 };

static struct block {
    struct block *next;
    max_align_t bytes[];
} *blocks;

// A long list with room to spare.
static struct roomy {
    struct roomy *next;
    void *items;
    size_t count, capacity;
} *roomy_lists;

void *fw_allocate(size_t count, size_t size) {
    bool fits = size == 0 || count <= (SIZE_MAX - sizeof(struct block)) / size;
    struct block *block = fits ? calloc(1, sizeof(struct block) + count * size) : NULL;
    if (!block) {
        abort();
    }
    block->next = blocks;
    blocks = block;
    return block->bytes;
}

void abi_keep_memory(void) {
    blocks = NULL;
    roomy_lists = NULL;
}

void abi_free_memory(void) {
    while (blocks) {
        struct block *next = blocks->next;
        free(blocks);
        blocks = next;
    }
    roomy_lists = NULL;
}

// Gives the items with room for one more. Of several copies of a list only the first to grow gets
// the spare room, so that none overwrites what another added.
static void *grow(void *items, size_t count, size_t size) {
    bool is_long = count >= LONG_LIST;
    for (struct roomy *list = is_long ? roomy_lists : NULL; list; list = list->next) {
        if (list->items == items && list->count == count && count < list->capacity) {
            list->count++;
            return items;
        }
    }
    size_t capacity = is_long ? 2 * count : count + 1;
    void *grown = fw_allocate(capacity, size);
    if (is_long) {
        struct roomy *list = fw_allocate(1, sizeof *list);
        *list = (struct roomy){roomy_lists, grown, count + 1, capacity};
        roomy_lists = list;
    }
    return count ? memcpy(grown, items, count * size) : grown;
}

void(fw_add_text)(fw_texts *list, fw_text text) {
    list->items = grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = text;
}

void(fw_add_link)(fw_links *list, fw_text name, fw_text href) {
    list->items = grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = (fw_link){name, href};
}

void(fw_add_pair)(fw_pairs *list, fw_text name, fw_text value) {
    list->items = grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = (fw_pair){name, value};
}

void fw_add_entry(fw_entries *list, fw_entry entry) {
    list->items = grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = entry;
}

void fw_add_message(fw_messages *list, fw_message message) {
    list->items = grow(list->items, list->count, sizeof *list->items);
    list->items[list->count++] = message;
}

void fw_add_conditions(fw_selector *selector, const fw_condition *conditions, size_t count) {
    fw_condition *copy = memcpy(fw_allocate(count, sizeof *copy), conditions, count * sizeof *copy);
    selector->items = grow(selector->items, selector->count, sizeof *selector->items);
    selector->items[selector->count++] = (fw_conditions){copy, count};
}
