use serde_json::json;

use super::*;

fn schema() -> Json {
    json!({
        "properties": {
            "places": {"anyOf": [{"$ref": "#/$defs/Places"}, {"type": "null"}]},
            "rules": {"type": "array", "items": {"type": "object"}},
            "mode": {"oneOf": [{"const": "drop"}, {"const": "keep"}]},
            "tag": {"type": "boolean"},
            "name": {"type": ["string", "null"]},
            "most": {"type": "integer"},
            "links": {"type": "object"},
            "circle": {"$ref": "#/properties/circle"},
        },
        "$defs": {"Places": {"anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}]}},
    })
}

fn input(key: &str, value: Option<&Json>) -> Input {
    Input::of(&schema()["properties"][key], &schema(), value)
}

#[test]
fn what_people_type_or_paste_gives_the_value_that_they_mean() {
    for (key, typed, meant) in [
        ("places", "Ahero\n\n  Kisumu, East ", json!(["Ahero", "Kisumu, East"])),
        ("places", "\"Ahero\"", json!(["Ahero"])),
        ("places", "[\"Ahero\", \"Awasi\"]", json!(["Ahero", "Awasi"])),
        ("places", "1024", json!(["1024"])),
        (
            "rules",
            "kind = \"Obs\", ward = [\"A\"]\n{ kind = \"Visit\" },",
            json!([{"kind": "Obs", "ward": ["A"]}, {"kind": "Visit"}]),
        ),
        ("rules", "[{ kind = \"Obs\" }]", json!([{"kind": "Obs"}])),
        ("mode", "keep", json!("keep")),
        ("tag", "false", json!(false)),
        ("name", "true", json!("true")),
        ("most", "12", json!(12)),
        ("links", "rest = \"/a\"\nsince = 2020-01-02", json!({"rest": "/a", "since": "2020-01-02"})),
        ("circle", "[1, 2]", json!([1, 2])),
    ] {
        assert_eq!(input(key, None).read(typed), Ok(meant), "{key}: {typed}");
    }
    for (key, typed) in [
        ("rules", "kind = Obs"),
        ("mode", "Keep"),
        ("most", "twelve"),
        ("places", "[\"Ahero\""),
        ("circle", "text"),
    ] {
        assert!(input(key, None).read(typed).is_err(), "{key}: {typed}");
    }
}

#[test]
fn any_value_comes_back_from_its_field_as_it_was() {
    let values = [
        json!(" spaces "),
        json!(""),
        json!("two\nlines"),
        json!(["a\nb"]),
        json!(["\"quoted\""]),
        json!([1]),
        json!([{}]),
        json!([]),
        json!(1.5),
        json!({"a.b": {"c": true}}),
    ];
    for key in schema()["properties"].as_object().unwrap().keys() {
        for value in &values {
            let input = input(key, Some(value));
            assert_eq!(input.read(input.write(value).trim()).as_ref(), Ok(value), "{key}");
        }
    }
}
