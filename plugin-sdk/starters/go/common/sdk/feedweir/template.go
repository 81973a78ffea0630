package feedweir

import "strings"

// Encode percent-encodes a value, so that it stays one path segment or one query value.
func Encode(value string) string {
	const hex = "0123456789ABCDEF"
	var encoded strings.Builder
	encoded.Grow(len(value))
	for _, c := range []byte(value) {
		switch {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9',
			c == '-', c == '.', c == '_', c == '~':
			encoded.WriteByte(c)
		default:
			encoded.Write([]byte{'%', hex[c>>4], hex[c&15]})
		}
	}
	return encoded.String()
}

// Fill fills {uuid}, %s, {subject} and {ATTRIBUTE} in a template, each percent-encoded.
//
// A placeholder with no value stays, and feedweir parks an event whose link still has one. So does
// one whose value is empty, "." or "..": clients would follow such a link to another resource.
func (e Event) Fill(template string) string {
	var filled strings.Builder
	for {
		start, end, name := placeholder(template)
		if name == "" {
			return filled.String() + template
		}
		switch value := e.value(name); value {
		case "", ".", "..":
			filled.WriteString(template[:end])
		default:
			filled.WriteString(template[:start])
			filled.WriteString(Encode(value))
		}
		template = template[end:]
	}
}

func (e Event) value(name string) string {
	switch name {
	case "uuid":
		return e.UUID
	case "subject":
		return e.Subject
	}
	value, _ := e.Attribute(name)
	return value
}

// placeholder finds the first {name} or %s. The name is empty if there is none.
func placeholder(text string) (start, end int, name string) {
	open := -1
	for at := range len(text) {
		switch {
		case strings.HasPrefix(text[at:], "%s"):
			return at, at + 2, "uuid"
		case text[at] == '{':
			open = at
		case text[at] == '}' && open >= 0 && at > open+1:
			return open, at + 1, text[open+1 : at]
		case text[at] == '}':
			open = -1
		}
	}
	return 0, 0, ""
}
