//! Reads Sync 2.0's configuration.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::{Document, Node, Problems};

/// These classes are enabled, each with its direction.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) struct SyncClasses(pub Vec<(String, SyncClass)>);

impl TryFrom<Node> for SyncClasses {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        Document::read_named(&node, |document| Self::read(document))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SyncClass {
    pub category: String,
    pub open_mrs_class: String,
    #[serde(default)]
    enabled: Value,
}

#[derive(Deserialize)]
struct Direction {
    #[serde(default)]
    classes: Vec<SyncClass>,
}

#[derive(Deserialize)]
struct File {
    push: Option<Direction>,
    pull: Option<Direction>,
}

impl SyncClasses {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        let document = Document::open(path);
        let classes = Self::read(&document);
        let (problems, _) = document.finish();
        if problems.is_empty() { Ok(classes) } else { Err(problems) }
    }

    fn read(document: &Document) -> Self {
        let refuse = |line, why: String| {
            document.add(document.line(line).problem(format!("not Sync 2.0's configuration: {why}")))
        };
        match document.text().map(serde_json::from_str) {
            None => {}
            Some(Err(error)) => refuse(error.line(), error.to_string()),
            Some(Ok(File { push: None, pull: None })) => {
                refuse(1, "it has no \"push\" and no \"pull\"".into())
            }
            Some(Ok(File { push, pull })) => {
                let named = |(word, direction): (_, Option<Direction>)| {
                    direction
                        .into_iter()
                        .flat_map(|direction| direction.classes)
                        .map(move |class| (String::from(word), class))
                };
                let classes = [("push", push), ("pull", pull)].into_iter().flat_map(named);
                let is_enabled = |class: &SyncClass| {
                    class.enabled.to_string().trim_matches('"').eq_ignore_ascii_case("true")
                };
                return Self(classes.filter(|(_, class)| is_enabled(class)).collect());
            }
        }
        Self::default()
    }
}
