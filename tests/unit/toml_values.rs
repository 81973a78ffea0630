use serde_json::json;

use super::*;

fn after(text: &str, value: Json) -> String {
    let mut document: toml_edit::DocumentMut = text.parse().unwrap();
    set(document.as_table_mut(), "key", &value).unwrap();
    let written = document.to_string();
    assert_eq!(toml::from_str::<Json>(&written).unwrap()["key"], value, "{written}");
    written
}

#[test]
fn a_list_in_lines_keeps_each_comment_with_its_item() {
    let text = "key = [ # all\n    'a', # first\n    # 'off',\n    'b', # second\n    # about c\n    'c' # third\n] # end\n";
    assert_eq!(
        after(text, json!(["c", "new", "a"])),
        "key = [ # all\n    # about c\n    'c', # third\n    \"new\",\n    'a', # first\n    # 'off',\n] # end\n"
    );
    assert_eq!(after(text, json!([])), "key = [ # all\n    # 'off',\n    # about c\n] # end\n");
    assert_eq!(after("key = [\n]\n", json!(["a"])), "key = [\n  \"a\",\n]\n");
}

#[test]
fn tables_under_headers_stay_there_with_their_comments() {
    let text = "# by order\n[[key]]\nkind = 'Obs' # all\n\n# for now\n[[key]]\nkind = 'Visit'\n\n[other]\n";
    assert_eq!(
        after(text, json!([{"kind": "Obs"}, {"kind": "Order"}, {"ward": "A"}])),
        "# by order\n[[key]]\nkind = 'Obs' # all\n\n# for now\n[[key]]\nkind = \"Order\"\n\n[[key]]\nward = \"A\"\n\n[other]\n"
    );
    after(text, json!([{"kind": "Visit"}, {"kind": "Obs"}]));
    after(text, json!([]));
    let text = "# links\n[key]\nrest = '/a' # old\nfhir = '/b' # new\n";
    assert_eq!(after(text, json!({"rest": "/c", "fhir": "/b"})), text.replace("'/a'", "\"/c\""));
}
