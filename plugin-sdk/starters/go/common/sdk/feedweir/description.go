package feedweir

import (
	"cmp"
	"encoding/json"
	"reflect"
	"slices"
	"strings"
)

var about struct{ version, summary string }

// Describe gives the plugin a version and a summary. A field's tag `doc:"…"` describes that setting.
func Describe(version, summary string) { about.version, about.summary = version, summary }

type object = map[string]any

func description() (string, error) {
	all := object{}
	for name, text := range map[string]string{"version": about.version, "summary": about.summary} {
		if text != "" {
			all[name] = text
		}
	}
	if plugin := exportedPlugin(); plugin != nil {
		all["settings"] = schema(reflect.TypeOf(plugin), nil)
	}
	text, err := json.Marshal(all)
	return string(text), err
}

func exportedPlugin() any {
	return cmp.Or[any](exported.filter, exported.builder, exported.writer, exported.processor)
}

// schema gives a JSON Schema. A type that is within itself, or reads itself, may be anything.
func schema(of reflect.Type, within []reflect.Type) object {
	if slices.Contains(within, of) || reflect.PointerTo(of).Implements(reflect.TypeFor[json.Unmarshaler]()) {
		return object{}
	}
	within = append(within, of)
	switch kind := of.Kind(); {
	case kind == reflect.Pointer:
		return schema(of.Elem(), within)
	case kind == reflect.Bool:
		return object{"type": "boolean"}
	case kind >= reflect.Int && kind <= reflect.Uint64:
		return object{"type": "integer"}
	case kind == reflect.Float32 || kind == reflect.Float64:
		return object{"type": "number"}
	case kind == reflect.String:
		return object{"type": "string"}
	case kind == reflect.Slice || kind == reflect.Array:
		return object{"type": "array", "items": schema(of.Elem(), within)}
	case kind == reflect.Map:
		return object{"type": "object", "additionalProperties": schema(of.Elem(), within)}
	case kind == reflect.Struct:
		return object{"type": "object", "properties": properties(of, within), "additionalProperties": false}
	}
	return object{}
}

func properties(of reflect.Type, within []reflect.Type) object {
	all := object{}
	for _, field := range reflect.VisibleFields(of) {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if field.IsExported() && name != "-" && (name != "" || !field.Anonymous) {
			member := schema(field.Type, within)
			if doc := field.Tag.Get("doc"); doc != "" {
				member["description"] = doc
			}
			all[cmp.Or(name, field.Name)] = member
		}
	}
	return all
}
