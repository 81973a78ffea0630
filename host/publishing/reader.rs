//! Reads a route's entries in a reader's or a sink's format.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize};

use super::Outgoing;
use crate::config::Node;
use crate::formats::ferroehr::Domain;
use crate::journal::{CursorId, Cursors, Journal, LogSlice};
use crate::model::limits::BATCH_ITEMS;
use crate::model::{Seq, StageId, StageKind};

/// A reader is a cursor on a route's entries, which its client moves.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Reader {
    /// The entries of the route with this name are taken.
    #[serde(deserialize_with = "defined_route")]
    pub route: String,
    /// The entries go out in this format.
    #[serde(default)]
    pub format: Format,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Format {
    #[default]
    Json,
    CloudEvents,
    FerroEhr,
    Record,
    Content,
}

impl Format {
    pub fn media_type(self) -> &'static str {
        if self == Self::CloudEvents { "application/cloudevents+json" } else { "application/json" }
    }
}

fn defined_route<'de, D: Deserializer<'de>>(name: D) -> Result<String, D::Error> {
    let node = Node::deserialize(name)?;
    let name = node.string().map_err(serde::de::Error::custom)?;
    node.document
        .undefined_routes
        .borrow_mut()
        .extend((!node.is_defined("route", &name)).then(|| name.clone()));
    Ok(node.defined("route", &name))
}

impl Reader {
    /// Returns the next items, without those that are erased or withheld now. `domain` narrows only groups.
    pub async fn read(
        &self,
        journal: &Journal,
        domain: Option<Domain>,
        after: Seq,
        limit: usize,
    ) -> Result<LogSlice<Outgoing>> {
        let (route, partition) = (&self.route, domain.map(Domain::as_str));
        if self.format == Format::FerroEhr {
            Ok(wrap(journal.groups_after(route, partition, after, limit).await?, Outgoing::Group))
        } else {
            Ok(wrap(journal.entries_after(route, after, limit).await?, Outgoing::Entry))
        }
    }

    /// Gives a sink about one batch, from the cache if it is there.
    pub async fn next_delivery(&self, journal: &Journal, after: Seq) -> Result<LogSlice<Outgoing>> {
        match self.format {
            Format::FerroEhr => self.read(journal, None, after, BATCH_ITEMS).await,
            _ => Ok(wrap(journal.entries_for_sink(&self.route, after).await?, Outgoing::Entry)),
        }
    }

    /// Says whether a mark or an erasure has come since these items were read.
    pub async fn withholds_any(&self, journal: &Journal, items: &[Outgoing]) -> Result<bool> {
        let entries = items.iter().filter_map(Outgoing::entry);
        Ok(journal.hidden(&self.route, &Vec::from_iter(entries)).await?.contains(&true)
            || items.iter().any(|item| matches!(item, Outgoing::Group(group) if journal.hides_group(group))))
    }

    /// Gives the same as [`Self::passed`], and seldom needs more than the cursors that were read already.
    pub async fn passed_among(&self, cursors: &Cursors, journal: &Journal, id: &StageId) -> Result<Seq> {
        match self.has_domains(id) {
            true => self.passed(journal, id).await,
            false => Ok(cursors.get(CursorId::on_entries(id, &self.route)).seq),
        }
    }

    /// Says whether the reader or sink `id` has a cursor in each of FerroEHR's domains.
    pub fn has_domains(&self, id: &StageId) -> bool {
        self.format == Format::FerroEhr && id.kind == StageKind::Reader
    }

    /// Gives the `seq` up to which the reader or sink `id` has passed every entry. A domain with
    /// nothing to read holds nothing back, wherever its cursor is.
    pub async fn passed(&self, journal: &Journal, id: &StageId) -> Result<Seq> {
        let cursor = CursorId::on_entries(id, &self.route);
        if !self.has_domains(id) {
            return Ok(journal.cursor(cursor).await?.seq);
        }
        let mut passed = journal.entry_head(&self.route).await?;
        for partition in Domain::ALL.map(Domain::as_str) {
            let at = journal.cursor(cursor.in_partition(partition)).await?.seq;
            let before_next = journal.before_next_group(&self.route, partition, at).await?;
            passed = passed.min(before_next.unwrap_or(passed));
        }
        Ok(passed)
    }
}

fn wrap<T>(LogSlice { items, end, hidden }: LogSlice<T>, wrap: fn(T) -> Outgoing) -> LogSlice<Outgoing> {
    LogSlice { items: items.into_iter().map(wrap).collect(), end, hidden }
}
