// Reads the members of a JSON object. Each value is first checked and measured, and then converted.
#include "abi.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { DEEPEST = 128 };

typedef struct {
    const char *at, *end;
} reader;

static reader reader_of(fw_text text) {
    return (reader){text.data, text.data ? text.data + text.length : NULL};
}

static bool take_any(reader *r, const char *bytes) {
    bool found = r->at < r->end && *r->at && strchr(bytes, *r->at);
    r->at += found;
    return found;
}

static bool take_run(reader *r, const char *bytes) {
    const char *start = r->at;
    while (take_any(r, bytes)) {
    }
    return r->at > start;
}

static void skip_space(reader *r) {
    take_run(r, " \t\r\n");
}

static bool take_token(reader *r, const char *token) {
    skip_space(r);
    size_t length = strlen(token);
    bool found = (size_t)(r->end - r->at) >= length && memcmp(r->at, token, length) == 0;
    r->at += found ? length : 0;
    return found;
}

static bool take_hex(reader *r, uint32_t *unit) {
    char digits[5] = {0};
    for (size_t i = 0; i < 4; i++) {
        if (!take_any(r, "0123456789abcdefABCDEF")) {
            return false;
        }
        digits[i] = r->at[-1];
    }
    *unit = (uint32_t)strtoul(digits, NULL, 16);
    return true;
}

// What follows a backslash. Half a surrogate pair has no UTF-8, and is refused.
static bool take_escape(reader *r, uint32_t *point) {
    static const char letters[] = "\"\\/bfnrt";
    static const unsigned char meanings[] = "\"\\/\b\f\n\r\t";
    if (take_any(r, letters)) {
        *point = meanings[strchr(letters, r->at[-1]) - letters];
        return true;
    }
    if (!take_any(r, "u") || !take_hex(r, point)) {
        return false;
    }
    if (*point < 0xD800 || *point > 0xDFFF) {
        return true;
    }
    uint32_t low = 0;
    if (*point > 0xDBFF || !take_any(r, "\\") || !take_any(r, "u") || !take_hex(r, &low)) {
        return false;
    }
    *point = 0x10000 + ((*point & 0x3FF) << 10) + (low & 0x3FF);
    return low >= 0xDC00 && low <= 0xDFFF;
}

static bool take_string(reader *r) {
    if (!take_any(r, "\"")) {
        return false;
    }
    while (r->at < r->end) {
        unsigned char c = (unsigned char)*r->at++;
        uint32_t point = 0;
        if (c == '"' || c < ' ' || (c == '\\' && !take_escape(r, &point))) {
            return c == '"';
        }
    }
    return false;
}

static bool take_number(reader *r) {
    static const char digits[] = "0123456789";
    take_any(r, "-");
    if (!(take_any(r, "0") || take_run(r, digits)) || (take_any(r, ".") && !take_run(r, digits))) {
        return false;
    }
    if (!take_any(r, "eE")) {
        return true;
    }
    take_any(r, "+-");
    return take_run(r, digits);
}

// The text of the next value; absent if it is not JSON.
static fw_text take_value(reader *r, int depth) { // NOLINT(misc-no-recursion): `depth` bounds it
    skip_space(r);
    const char *start = r->at;
    bool ok = false;
    if (take_any(r, "[{")) {
        const char *close = *start == '{' ? "}" : "]";
        ok = take_token(r, close);
        if (!ok && depth < DEEPEST) {
            do {
                skip_space(r);
                ok = (*start == '[' || (take_string(r) && take_token(r, ":"))) && take_value(r, depth + 1).data;
            } while (ok && take_token(r, ","));
            ok = ok && take_token(r, close);
        }
    } else if (r->at < r->end && *start == '"') {
        ok = take_string(r);
    } else {
        ok = take_token(r, "true") || take_token(r, "false") || take_token(r, "null") || take_number(r);
    }
    return ok ? (fw_text){start, (size_t)(r->at - start)} : (fw_text){0};
}

// Of a string that has been checked. No escape is shorter than what it stands for.
static fw_text unescape(fw_text quoted) {
    static const unsigned char first_bits[] = {0x00, 0xC0, 0xE0, 0xF0};
    char *out = fw_allocate(quoted.length, 1);
    size_t length = 0;
    for (reader r = {quoted.data + 1, quoted.data + quoted.length - 1}; r.at < r.end;) {
        uint32_t point = 0;
        if (take_any(&r, "\\") && take_escape(&r, &point)) {
            int more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
            out[length++] = (char)(first_bits[more] | point >> (6 * more));
            while (more-- > 0) {
                out[length++] = (char)(0x80 | (point >> (6 * more) & 0x3F));
            }
        } else {
            out[length++] = *r.at++;
        }
    }
    return (fw_text){out, length};
}

static bool read_texts(fw_text value, fw_texts *into) {
    reader r = reader_of(value);
    fw_texts texts = {0};
    if (!take_token(&r, "[")) {
        return false;
    }
    while (!take_token(&r, "]")) {
        fw_text item = take_value(&r, 0);
        if (!item.data || *item.data != '"') {
            return false;
        }
        fw_add_text(&texts, unescape(item));
        take_token(&r, ",");
    }
    *into = texts;
    return true;
}

// Gives what the value should have been, or NULL if it was. A checked value is followed by a byte
// that ends a number.
static const char *store(const fw_member *member, fw_text value) {
    char *end = NULL;
    if (member->text) {
        if (*value.data != '"') {
            return "a string";
        }
        *member->text = unescape(value);
    } else if (member->texts) {
        return read_texts(value, member->texts) ? NULL : "a list of strings";
    } else if (member->boolean) {
        if (*value.data != 't' && *value.data != 'f') {
            return "true or false";
        }
        *member->boolean = *value.data == 't';
    } else if (member->integer) {
        errno = 0;
        long long integer = strtoll(value.data, &end, 10);
        if (errno || end != value.data + value.length) {
            return "a whole number that fits in 64 bits";
        }
        *member->integer = integer;
    } else if (member->number) {
        double number = strtod(value.data, &end);
        if (isinf(number) || end != value.data + value.length) {
            return "a number";
        }
        *member->number = number;
    } else if (member->json) {
        *member->json = fw_concat(value, "");
    }
    return NULL;
}

static const fw_member *find(const fw_member *members, size_t count, fw_text name) {
    for (size_t i = 0; i < count; i++) {
        if (fw_equal(name, ((fw_text){members[i].name, strlen(members[i].name)}))) {
            return &members[i];
        }
    }
    return NULL;
}

fw_result fw_read_object(fw_text json, bool refuse_unknown, const fw_member *members, size_t count) {
    if (abi_is_describing && refuse_unknown) {
        abi_describe_settings(members, count);
        return fw_fail("it is only described");
    }
    reader r = reader_of(json);
    fw_text object = take_value(&r, 0);
    skip_space(&r);
    if (!object.data || *object.data != '{' || r.at != r.end) {
        return fw_fail("expected a JSON object");
    }
    for (r.at = object.data + 1; !take_token(&r, "}"); take_token(&r, ",")) {
        fw_text key = take_value(&r, 0);
        take_token(&r, ":");
        fw_text value = take_value(&r, 0);
        if (!key.data || !value.data) {
            return fw_fail("expected a JSON object");
        }
        const fw_member *member = find(members, count, unescape(key));
        if (!member && refuse_unknown) {
            return fw_fail(fw_concat("unknown field ", key));
        }
        const char *expected = member && *value.data != 'n' ? store(member, value) : NULL;
        if (expected) {
            return fw_fail(fw_concat(key, fw_format(": expected %s", expected)));
        }
    }
    return fw_ok();
}
