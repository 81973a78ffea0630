//! Runs a processor on a case, whose recorded replies stand in for the sink's servers.

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Result, anyhow};
use indexmap::IndexMap;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use url::Url;

use super::cases::CaseResult;
use crate::model::text::did_you_mean;
use crate::model::{Draft, Entry, Event, Message, Reply, Server, Tag, Trace};
use crate::plugins::Runner;
use crate::sinks::{below, process};

/// Each server has a reply for each path, as the processor writes it.
pub(super) type Replies = HashMap<Server, IndexMap<String, RecordedReply>>;

#[serde_inline_default::serde_inline_default]
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct RecordedReply {
    #[serde_inline_default(200)]
    status: u16,
    content_type: Option<String>,
    #[serde(default)]
    body: Value,
}

/// A processor is called with these.
pub(super) struct Input<'a> {
    pub entry: Arc<Entry>,
    pub record: Option<Reply>,
    pub replies: &'a Replies,
}

impl RecordedReply {
    pub fn reply(&self) -> Reply {
        reply(self.status, self.content_type.as_ref(), &self.body)
    }
}

/// A string is the body's text, and any other value is its JSON.
fn reply(status: u16, content_type: Option<&String>, body: &Value) -> Reply {
    let (usual, body) = match body {
        Value::Null => (None, String::new()),
        Value::String(text) => (Some("text/plain"), text.clone()),
        json => (Some("application/json"), json.to_string()),
    };
    Reply { status, media_type: content_type.cloned().or(usual.map(String::from)), body: body.into() }
}

fn shown(message: Message) -> Map<String, Value> {
    let body = serde_json::from_slice(message.bytes())
        .ok()
        .filter(|json: &Value| json.is_object() || json.is_array());
    let body = body.unwrap_or_else(|| String::from_utf8_lossy(message.bytes()).into());
    let Message { media_type, method, path, key, headers, .. } = message;
    let headers = media_type.map(|own| ("content-type".into(), own)).into_iter().chain(headers);
    let headers = Map::from_iter(headers.map(|(name, value)| (name, value.into())));
    let members = [
        ("method", json!(method)),
        ("path", json!(path)),
        ("key", json!(key)),
        ("headers", headers.into()),
        ("body", body),
    ];
    members.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

/// Applies the rule for paths that a router does. No request is made.
fn check_path(server: Server, path: &str) -> Result<(), String> {
    let base = Url::parse("https://server.invalid").map_err(|error| error.to_string())?;
    let is_url = Url::parse(path).is_ok_and(|url| url.has_host());
    if is_url { Ok(()) } else { below(&base, server, path).map(drop) }
}

impl<'a> Input<'a> {
    /// The entry is what a route that exposes all would make of the event.
    pub fn new(event: &Event, category: Option<&str>, record: &Value, replies: &'a Replies) -> Self {
        let Event { kind, action, uuid, title, links, tags, attributes, content, .. } = event.clone();
        let (title, category) =
            (title.map_or(kind.clone(), Into::into), category.map_or(kind.clone(), Into::into));
        let tags = tags.into_iter().map(|value| Tag { value, filter: None }).collect();
        let body = Draft { kind, action, uuid, title, category, links, tags, attributes, content };
        let record = (!record.is_null()).then(|| reply(200, None, record));
        Self { entry: Entry { id: event.id, ..Entry::new(event, body) }.into(), record, replies }
    }

    /// The error is for a lookup that the case has no reply for.
    pub async fn run(&self, runner: Runner) -> Result<(Runner, CaseResult, Trace)> {
        let answer = |server: Server, path: String| async move {
            if let Err(why) = check_path(server, &path) {
                return Ok(Err(format!("the path {why}")));
            }
            let known = self.replies.get(&server);
            let recorded = known.and_then(|all| all.get(&path)).ok_or_else(|| {
                let hint =
                    did_you_mean(&path, known.into_iter().flat_map(IndexMap::keys).map(String::as_str));
                anyhow!("it asks for \"{path}\", which `replies.{server}` does not have{hint}")
            })?;
            anyhow::Ok(Ok(recorded.reply()))
        };
        let given = (self.entry.clone(), self.record.clone());
        let (runner, made) = process(runner, &tokio::runtime::Handle::current(), given, answer).await?;
        Ok(match made {
            Ok(messages) => (runner, result(messages), Trace::default()),
            Err(fault) => (runner, CaseResult::Error(fault.sentence), *fault.trace),
        })
    }
}

pub(super) fn result(messages: Vec<Message>) -> CaseResult {
    let mut paths = messages.iter().flat_map(|message| &message.path);
    match paths.try_for_each(|path| check_path(Server::Destination, path)) {
        Ok(()) => CaseResult::Messages(messages.into_iter().map(shown).collect()),
        Err(why) => CaseResult::Error(format!("its message's path {why}")),
    }
}
