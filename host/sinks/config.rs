//! Defines and validates the keys that all types of sink share.

use anyhow::{Context, Result};
use indexmap::IndexSet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_inline_default::serde_inline_default;

use super::Destination;
use super::making::Fetch;
use crate::config::{Count, Node, PluginName, Route, Settings, Validation};
use crate::journal::{CursorId, Journal};
use crate::model::StageId;
use crate::model::text::did_you_mean;
use crate::publishing::{Format, Reader};

/// A sink delivers one route's entries, in order.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Sink {
    #[serde(rename = "*reads")]
    #[schemars(flatten)]
    pub reads: Reader,
    /// Each entry's record is read from this server, for format `record` or for the processor.
    pub fetch: Option<Fetch>,
    /// This plugin makes the messages, in place of a `format`.
    pub processor: Option<PluginName>,
    /// They are laid over the processor's own settings, key by key.
    #[serde(default)]
    pub settings: Settings,
    /// This is the media type of a record, a content or a processor's message, in place of the usual one.
    pub content_type: Option<String>,
    /// So many entries are fetched and processed at once, and sent at once to a webhook.
    #[serde_inline_default(Count(1))]
    pub concurrency: Count<256>,
    /// A new sink begins with the route's oldest kept entry, or behind its newest.
    #[serde_inline_default(Start::Oldest)]
    start: Start,
    /// If true, the sink gets tombstones. By default it does, but not in format `record` or `content` or with a processor.
    erasures: Option<bool>,
    /// An entry is parked after so many failed attempts. By default the sink tries without end.
    pub max_attempts: Option<Count<1_000_000>>,
    /// If true, the log and `status` have the processor's lines and errors and the servers' reasons, which may quote a record.
    #[serde(default)]
    pub log_patient_data: bool,
    /// In a cluster, only this node may run the sink. A `file` sink on a PostgreSQL journal needs it.
    pub node: Option<String>,
    #[serde(rename = "*destination")]
    #[schemars(flatten)]
    pub destination: Destination,
    #[serde(skip)]
    pub exposed: Exposed,
}

/// This is the `expose` of a sink's route.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Exposed(pub Vec<String>);

/// Nodes compare their tables as these print, and this is no part of the sink's.
impl std::fmt::Debug for Exposed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Exposed")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Start {
    Oldest,
    Newest,
}

impl Sink {
    /// Says whether the sink sends something else than entries in a format of feedweir's.
    pub(super) fn makes_messages(&self) -> bool {
        self.processor.is_some() || matches!(self.reads.format, Format::Record | Format::Content)
    }

    pub fn takes_tombstones(&self) -> bool {
        self.erasures.unwrap_or(!self.makes_messages())
    }

    pub(super) fn hides_reasons(&self) -> bool {
        self.makes_messages() && !self.log_patient_data
    }

    pub async fn place_if_new(&self, id: &StageId, journal: &Journal) -> Result<()> {
        match self.start {
            Start::Oldest => Ok(()),
            Start::Newest => journal.start_at_newest(CursorId::on_entries(id, &self.reads.route)).await,
        }
    }

    /// Tries the sink's servers for `check --connect`, and says what it has found.
    pub async fn try_connection(&self) -> Result<String> {
        let found = self.destination.connector().try_connection().await?;
        let Some(fetch) = &self.fetch else { return Ok(found) };
        Ok(format!("{found}. At `fetch`, {}", fetch.try_connection().await.context("`fetch`")?))
    }

    /// Warns if the sink needs something of each entry that none of its route's can have.
    pub fn warn_of_route(&self, route: &Route, may_have_content: bool, table: &Node) {
        let feeds = || route.feeds.rules.values().filter(|rule| rule.feed.enabled);
        if feeds().any(|rule| route.writer_of(rule).is_some()) {
            return;
        } else if self.reads.format == Format::Content && !may_have_content {
            table.child("format").warn("sends empty bodies, since no source of the route has `columns.content` or a rule with `content`");
        }
        let Some(Fetch { link, .. }) = &self.fetch else { return };
        let names = IndexSet::<&str>::from_iter(
            feeds().flat_map(|rule| &rule.feed.link_templates).map(|own| own.name.as_str()),
        );
        if !names.is_empty()
            && !names.contains(link.as_str())
            && feeds().all(|rule| route.builder_of(rule).is_none())
        {
            let hint = did_you_mean(link, names);
            table
                .child("fetch")
                .warn(format!("follows the link \"{link}\", which no feed of the route has{hint}"));
        }
    }

    pub fn validate(&self, validation: &mut Validation<'_>) {
        self.destination.connector().validate(self, validation);
        let (table, has_processor) = (&validation.table, self.processor.is_some());
        self.fetch.iter().for_each(|fetch| fetch.remote.validate(&table.child("fetch")));
        if matches!(self.destination, Destination::Fhir(_)) {
            let others = ["fetch", "processor", "settings", "content_type", "concurrency", "erasures"];
            let given = others.into_iter().filter(|key| table.has(key));
            return given.for_each(|key| table.refuse(key, "has no use in a sink that copies records"));
        }
        let is_record = self.reads.format == Format::Record;
        if has_processor && table.has("format") {
            table.refuse("format", "cannot go with `processor`, which makes the messages itself");
        } else if is_record && !table.has("fetch") {
            table.refuse("fetch", "is missing: format \"record\" needs the server that has the records");
        } else if self.fetch.is_some() && !is_record && !table.has("processor") {
            table.refuse("fetch", "has no use without `processor` or format = \"record\"");
        }
        if table.has("settings") && !table.has("processor") {
            table.refuse("settings", "are for a `processor`, and the sink has none");
        }
        let is_media_type =
            |text: &str| text.contains('/') && text.bytes().all(|own| matches!(own, b' '..=b'~'));
        match &self.content_type {
            Some(_) if !self.makes_messages() => table
                .refuse("content_type", "is for a processor, or for the formats \"record\" and \"content\""),
            Some(text) if !is_media_type(text) => {
                table.refuse("content_type", "must be like \"application/xml\"")
            }
            _ => {}
        }
        let is_webhook = self.destination.connector().server().is_some();
        if self.concurrency.0 > 1 && !is_webhook && self.fetch.is_none() && !has_processor {
            table.refuse(
                "concurrency",
                "has no use here without `fetch` or `processor`: this type sends in batches",
            );
        }
    }
}
