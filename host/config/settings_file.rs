//! Reads a file of a plugin's settings.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::{Map, Value as Json};

use super::{Document, Node, Place, Settings};
use crate::model::hash;

/// The key may be written empty, to say that there is no file on purpose.
#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) struct SettingsFile {
    pub written: String,
    /// It may be large, so all routes share it.
    pub content: Option<Arc<FileSettings>>,
}

#[derive(Debug, Default)]
pub(crate) struct FileSettings {
    pub path: PathBuf,
    pub settings: Settings,
    pub digest: i64,
    /// Each key has the number of lines that its value is written in, or 0 if that is in brackets.
    pub lines: BTreeMap<String, usize>,
}

impl PartialEq for FileSettings {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl TryFrom<Node> for SettingsFile {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        let written = if node.is_empty_string() { String::new() } else { node.string()? };
        let content = match written.to_lowercase().rsplit_once('.') {
            Some((_, "json" | "toml")) => Some(Document::read_named(&node, FileSettings::read)?),
            _ if written.is_empty() => None,
            _ => return Err("must name a file that ends in .json or .toml".into()),
        };
        Ok(Self { written, content })
    }
}

impl FileSettings {
    /// The document's problems say what is wrong.
    pub fn read(document: &Rc<Document>) -> Arc<Self> {
        let is_toml = document.file().extension().is_some_and(|suffix| suffix.eq_ignore_ascii_case("toml"));
        let settings = if is_toml { read_toml(document) } else { read_json(document) }.unwrap_or_default();
        let lines = |key: &String| (key.clone(), settings.lines.get(key).map_or(0, |lines| lines.len()));
        let (lines, digest) = (settings.keys().map(lines).collect(), hash(&[&settings.json()]));
        Arc::new(Self { path: document.file().to_owned(), settings, digest, lines })
    }
}

fn read_toml(document: &Rc<Document>) -> Option<Settings> {
    let refuse = |why| document.add(Place::of_file(document.file()).problem(format!("a setting {why}")));
    Settings::try_from(Node::parse_part(document)?).map_err(refuse).ok()
}

fn read_json(document: &Document) -> Option<Settings> {
    let refuse = |error: serde_json::Error| {
        // The error for another type of value would quote it.
        let why = if error.is_data() {
            "must hold a JSON object".into()
        } else {
            format!("not valid JSON: {error}")
        };
        document.add(document.line(error.line()).problem(why));
    };
    serde_json::from_str::<Map<String, Json>>(document.text()?).map_err(refuse).ok().map(Settings::new)
}
