//! Runs a plugin's cases in its own language's runtime, with no WebAssembly.
//!
//! The SDK's `native.sh` reads a list of calls from the file `$CALLS`, and writes a list of answers to `$ANSWERS`.
//! Both are JSON, with the WIT's records in it.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

use super::build::{Manifest, shell};
use super::cases::{Case, CaseResult};
use super::processing::Input;
use crate::model::{Draft, Event, Link, Message, Role, Tag, Trace};
use crate::plugins::message_and_stack;
use crate::routing::{Outcome, Plan, Router, feed_rule, publishable};

const SCRIPT: &str = "sdk/native.sh";

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Keep(Vec<String>),
    Drop(Option<String>),
    Links(Vec<Link>),
    Entries(Vec<AnsweredEntry>),
    Messages(Vec<AnsweredMessage>),
    /// The plugin has refused its settings.
    Refused(String),
    Error(String),
}

#[derive(Deserialize)]
struct AnsweredEntry {
    kind: String,
    action: String,
    uuid: String,
    title: String,
    category: String,
    links: Vec<Link>,
    tags: Vec<String>,
    attributes: Vec<(String, String)>,
    content: Option<String>,
}

#[derive(Deserialize)]
struct AnsweredMessage {
    body: String,
    method: Option<String>,
    path: Option<String>,
    key: Option<String>,
    headers: Vec<(String, String)>,
}

/// Returns what the plugin made of each case.
pub(super) async fn run(dir: &Path, cases: &[Case]) -> Result<Vec<(CaseResult, Trace)>> {
    let manifest = Manifest::read(dir)?;
    if !dir.join(SCRIPT).exists() {
        bail!(match manifest.source.extension().and_then(|suffix| suffix.to_str()) {
            Some("py" | "js" | "go") =>
                "this project's SDK is too old for --native: run `feedweir plugin upgrade`",
            _ => "--native is for Python, JavaScript, TypeScript and Go. In Rust, run `cargo test`",
        });
    }
    let mut calls = Vec::new();
    for case in cases {
        calls.push(call(case, &manifest, dir).await.with_context(|| format!("case \"{}\"", case.name))?);
    }
    let scratch = tempfile::tempdir()?;
    let [calls_file, answers_file] = ["calls.json", "answers.json"].map(|name| scratch.path().join(name));
    std::fs::write(&calls_file, serde_json::to_vec(&calls)?)?;
    let mut command = shell(dir, &format!("sh -e {SCRIPT}"));
    let status =
        command.env("CALLS", calls_file).env("ANSWERS", &answers_file).stdout(std::io::stderr()).status()?;
    ensure!(status.success(), "\"{}\" could not be run ({status})", manifest.name);
    let answers = std::fs::read(answers_file).context("the plugin ended before it had answered")?;
    let answers: Vec<Answer> =
        serde_json::from_slice(&answers).context("the plugin gave a value of the wrong type")?;
    ensure!(answers.len() == cases.len(), "the plugin did not answer every case");
    let plugin = format!("{} \"{}\"", manifest.kind, manifest.name);
    Ok(answers.into_iter().zip(cases).map(|(answer, case)| answer.result(&case.event(), &plugin)).collect())
}

async fn call(case: &Case, Manifest { name, kind, .. }: &Manifest, dir: &Path) -> Result<Value> {
    let (event, settings) = (case.event(), case.settings(dir)?.json());
    if *kind == Role::Processor {
        let Input { entry, record, replies } = case.for_processor();
        let mut given = entry_json(&entry.body);
        (given["id"], given["subject"], given["time"]) =
            (json!(entry.id), json!(entry.subject), json!(entry.time));
        let replies = replies.iter().flat_map(|(server, all)| {
            all.iter().map(move |(path, reply)| (format!("{server} {path}"), reply_json(&reply.reply())))
        });
        let replies = serde_json::Map::from_iter(replies);
        return Ok(
            json!({"settings": settings, "entry": given, "record": record.as_ref().map(reply_json), "replies": replies}),
        );
    }
    // The draft is what a route with no plugin would publish.
    let route = Arc::new(case.route(name, Role::Processor)?);
    let feed = &feed_rule(&route, &event).context("the feed is disabled")?.feed;
    let draft = Router::for_trial(&Plan::new(route.clone(), Vec::new())).plain_draft(&event, feed);
    let Event { id, source, kind, action, uuid, subject, time, attributes, title, links, tags, .. } = &event;
    Ok(json!({
        "settings": settings,
        "event": {
            "id": id, "source": source, "kind": kind, "action": action, "uuid": uuid, "subject": subject,
            "time": time, "attributes": attributes, "title": title, "links": links, "tags": tags,
        },
        "feed": {"title": draft.title, "category": draft.category, "linkTemplates": feed.link_templates, "config": feed.config},
        "entry": entry_json(&draft),
    }))
}

fn entry_json(
    Draft { kind, action, uuid, title, category, links, tags, attributes, content }: &Draft,
) -> Value {
    json!({
        "kind": kind, "action": action, "uuid": uuid, "title": title, "category": category, "links": links,
        "tags": Vec::from_iter(tags.iter().map(|tag| &tag.value)), "attributes": attributes, "content": content,
    })
}

fn reply_json(reply: &crate::model::Reply) -> Value {
    json!({"status": reply.status, "contentType": reply.media_type, "body": String::from_utf8_lossy(&reply.body)})
}

impl Answer {
    fn result(self, event: &Event, plugin: &str) -> (CaseResult, Trace) {
        let failed = |what: &str, error: &str| {
            let (message, stack) = message_and_stack(error);
            (CaseResult::Error(format!("{plugin} {what}: {message}")), Trace { version: None, stack })
        };
        let published = |drafts: Vec<Draft>, role| {
            let outcome = match publishable(&drafts, event.content.as_deref()) {
                Ok(()) => Outcome::Publish(drafts),
                Err(why) => Outcome::Unpublishable(format!("{event} cannot be published: {why}")),
            };
            CaseResult::of(outcome, role, event)
        };
        let result = match self {
            Self::Refused(error) => return failed("refuses its settings", &error),
            Self::Error(error) => return failed(&format!("failed on {event}"), &error),
            Self::Keep(tags) => CaseResult::Keep(tags.into_iter().filter(|tag| !tag.is_empty()).collect()),
            Self::Drop(reason) => CaseResult::Drop(reason),
            Self::Links(links) => {
                let Event { kind, action, uuid, .. } = event.clone();
                let (title, category) = (kind.clone(), kind.clone());
                published(
                    vec![Draft { kind, action, uuid, title, category, links, ..Draft::default() }],
                    Role::FeedBuilder,
                )
            }
            Self::Entries(entries) => {
                published(entries.into_iter().map(Into::into).collect(), Role::FeedWriter)
            }
            Self::Messages(messages) => {
                super::processing::result(messages.into_iter().map(Into::into).collect())
            }
        };
        (result, Trace::default())
    }
}

impl From<AnsweredEntry> for Draft {
    fn from(
        AnsweredEntry { kind, action, uuid, title, category, links, tags, attributes, content }: AnsweredEntry,
    ) -> Self {
        let [kind, action, title, category] = [kind, action, title, category].map(Into::into);
        let tags = tags.into_iter().map(|value| Tag { value, filter: None }).collect();
        Self { kind, action, uuid, title, category, links, tags, attributes, content }
    }
}

impl From<AnsweredMessage> for Message {
    fn from(AnsweredMessage { body, method, path, key, headers }: AnsweredMessage) -> Self {
        Self::new(body.into(), [method, path, key], headers)
    }
}
