//! Makes the JSON Schema of `feedweir.toml` from the structs that read it.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

pub(crate) fn schema() -> Schema {
    let mut settings = SchemaSettings::draft07().with_transform(RecursiveTransform(fit_to_toml));
    settings.inline_subschemas = true;
    let mut schema = settings.into_generator().into_root_schema_for::<super::Config>();
    let formats = schema.pointer_mut("/properties/readers/additionalProperties/properties/format/enum");
    formats.into_iter().for_each(|formats| *formats = json!(super::READER_FORMATS));
    schema
}

/// Takes out the nulls, which TOML lacks, and refuses unknown keys, as feedweir does.
fn fit_to_toml(schema: &mut Schema) {
    let Some(schema) = schema.as_object_mut() else { return };
    schema.retain(|keyword, value| {
        keyword != "format" && !(keyword == "default" && (value.is_null() || value == ""))
    });
    for (keyword, value) in schema.iter_mut() {
        match (keyword.as_str(), &mut *value) {
            ("description", Value::String(text)) => *text = text.replace('\n', " "),
            ("type", Value::Array(types)) if types.len() == 2 && types[1] == "null" => {
                *value = types[0].take()
            }
            ("type" | "enum" | "anyOf", Value::Array(choices)) => {
                choices
                    .retain(|choice| ![json!(null), json!("null"), json!({"type": "null"})].contains(choice));
            }
            _ => {}
        }
    }
    // Each type of sink is closed by itself, so each must list the keys that all types share.
    if let Some(Value::Array(mut types)) = schema.remove("oneOf") {
        let (keys, required) = (schema.remove("properties"), schema.remove("required"));
        for (keyword, own) in types.iter_mut().filter_map(Value::as_object_mut).flatten() {
            match (keyword.as_str(), own, &keys, &required) {
                ("properties", Value::Object(own), Some(Value::Object(shared)), _) => {
                    own.extend(shared.clone())
                }
                ("required", Value::Array(own), _, Some(Value::Array(shared))) => own.extend(shared.clone()),
                _ => {}
            }
        }
        schema.insert("oneOf".into(), types.into());
    } else if schema.contains_key("properties") {
        schema.insert("additionalProperties".into(), false.into());
    }
}
