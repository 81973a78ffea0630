use crate::config::{Document, Node};

#[derive(Debug, PartialEq, serde::Deserialize)]
struct Outer {
    port: Option<u16>,
    ratio: Option<f64>,
    #[serde(rename = "*inner")]
    inner: Inner,
}

#[derive(Debug, PartialEq, serde::Deserialize)]
struct Inner {
    batch: usize,
}

fn read(toml: &str) -> (Option<Outer>, Vec<String>) {
    let document = Document::new("t.toml".as_ref(), Some(toml.into()));
    let root = Node::parse(&document).unwrap();
    let outer = root.read();
    root.report_unknown_keys();
    (outer, document.finish().0.lines())
}

#[test]
fn a_field_may_be_a_plain_number() {
    let wanted = Outer { port: Some(80), ratio: Some(2.0), inner: Inner { batch: 5 } };
    assert_eq!(read("port = 80\nratio = 2\nbatch = 5"), (Some(wanted), vec![]));
    let (_, problems) = read("port = 70000\nratio = 0.5\nbatch = '5'");
    assert!(problems.len() == 2 && problems[0].starts_with("t.toml:1: port "), "{problems:?}");
    assert_eq!(problems[1], "t.toml:3: batch must be a whole number, not a string");
}

#[test]
fn the_name_of_a_flattened_field_is_no_key() {
    let (outer, problems) = read("batch = 5\n'*inner' = 1");
    assert_eq!(outer.unwrap().inner, Inner { batch: 5 });
    assert!(problems.len() == 1 && problems[0].contains("unknown key \"*inner\""), "{problems:?}");
}
