//! What readers and sinks take from a route, in their format.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::commits::Commit;
use super::{CursorId, Journal, Stretch};
use crate::config::{Format, Reader};
use crate::model::limits::BATCH_ITEMS;
use crate::model::text::brief;
use crate::model::{About, Domain, Entry, Parking, Seq, StageId, StageKind};
use crate::wire::cloudevents::CloudEvent;
use crate::wire::ferroehr;
use crate::wire::json::JsonEntry;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Outgoing {
    Entry(Entry),
    Commit(Commit),
}

/// What a sink parks. Its serialised form is part of the journal's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct ParkedOutgoing<T = Outgoing> {
    pub route: String,
    pub item: T,
}

impl Outgoing {
    pub fn seq(&self) -> Seq {
        match self {
            Self::Entry(entry) => entry.seq,
            Self::Commit(commit) => commit.seq,
        }
    }

    /// The same on every delivery.
    pub fn id(&self) -> Uuid {
        match self {
            Self::Entry(entry) => entry.id,
            Self::Commit(commit) => commit.label.id,
        }
    }

    /// What `{name}` stands for in a routing key or a subject.
    pub fn value(&self, name: &str) -> Option<&str> {
        let (kind, action, category, attributes) = match self {
            Self::Entry(Entry { body, .. }) => {
                (&body.kind, &body.action, &body.category, &body.attributes[..])
            }
            Self::Commit(Commit { label, .. }) => (&label.kind, &label.action, &label.category, &[][..]),
        };
        match name {
            "kind" => Some(kind),
            "action" => Some(action),
            "category" => Some(category),
            _ => attributes.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str()),
        }
    }

    pub fn encode(&self, reader: &Reader) -> Result<Vec<u8>> {
        // Room for most entries, so that it need not grow.
        let mut json = Vec::with_capacity(640);
        self.encode_into(reader, &mut json).map(|()| json)
    }

    pub fn encode_into(&self, reader: &Reader, json: &mut Vec<u8>) -> Result<()> {
        match (self, reader.format) {
            (Self::Entry(entry), Format::CloudEvents) => {
                serde_json::to_writer(json, &CloudEvent::new(&reader.route, entry))?
            }
            (Self::Entry(entry), _) => serde_json::to_writer(json, &JsonEntry::from(entry))?,
            (Self::Commit(commit), _) => {
                json.extend(ferroehr::numbered(commit.seq, commit.envelope.as_bytes()))
            }
        }
        Ok(())
    }

    pub fn refusal(&self, why: &str) -> String {
        format!("entry {} (seq {}) was not delivered: {why}", self.id(), self.seq().0)
    }

    pub fn parking(&self, route: &str, why: &str) -> Result<Parking> {
        let short = |text: Option<&str>| text.map(|text| brief(text).into_owned());
        let (event, uuid, subject) = match self {
            Self::Entry(entry) => (entry.event, Some(entry.body.uuid.as_str()), entry.subject.as_deref()),
            Self::Commit(commit) => (commit.event, commit.ids.first().map(String::as_str), None),
        };
        let [kind, action, uuid, subject] =
            [self.value("kind"), self.value("action"), uuid, subject].map(short);
        let item = serde_json::to_vec(&ParkedOutgoing { route: route.to_owned(), item: self })?;
        Ok(Parking { event, error: self.refusal(why), about: About { kind, action, uuid, subject }, item })
    }
}

impl Journal {
    /// Nothing that is erased or withheld at this moment. `domain` narrows commits only.
    pub async fn outgoing(
        &self,
        reader: &Reader,
        domain: Option<Domain>,
        after: Seq,
        limit: usize,
    ) -> Result<Stretch<Outgoing>> {
        Ok(match reader.format {
            Format::FerroEhr => {
                wrap(self.commits_after(&reader.route, domain, after, limit).await?, Outgoing::Commit)
            }
            Format::Json | Format::CloudEvents => {
                wrap(self.entries_after(&reader.route, after, limit).await?, Outgoing::Entry)
            }
        })
    }

    /// The same for a sink: about one batch.
    pub async fn next_delivery(&self, reader: &Reader, after: Seq) -> Result<Stretch<Outgoing>> {
        match reader.format {
            Format::FerroEhr => self.outgoing(reader, None, after, BATCH_ITEMS).await,
            _ => Ok(wrap(self.entries_for_sink(&reader.route, after).await?, Outgoing::Entry)),
        }
    }

    /// Whether a mark or an erasure has come since they were read.
    pub async fn withholds_any(&self, route: &str, items: &[Outgoing]) -> Result<bool> {
        let (mut entries, mut commits) = (Vec::new(), Vec::new());
        for item in items {
            match item {
                Outgoing::Entry(entry) => entries.push(entry),
                Outgoing::Commit(commit) => commits.push(commit),
            }
        }
        Ok(self.hidden(route, &entries).await?.contains(&true)
            || commits.iter().any(|commit| self.hides_commit(commit)))
    }

    /// The `seq` up to which a reader or a sink has passed every entry. A domain with nothing to
    /// read holds nothing back, wherever its cursor is.
    pub async fn passed(&self, id: &StageId, reader: &Reader) -> Result<Seq> {
        let cursor = CursorId::on_entries(id, &reader.route);
        if reader.format != Format::FerroEhr || id.kind != StageKind::Reader {
            return Ok(self.cursor(cursor).await?.seq);
        }
        let mut passed = self.entry_head(&reader.route).await?;
        for domain in Domain::ALL {
            let at = self.cursor(cursor.in_domain(domain)).await?.seq;
            passed = passed.min(self.before_next_commit(&reader.route, domain, at).await?.unwrap_or(passed));
        }
        Ok(passed)
    }
}

fn wrap<T>(Stretch { items, end }: Stretch<T>, wrap: fn(T) -> Outgoing) -> Stretch<Outgoing> {
    Stretch { items: items.into_iter().map(wrap).collect(), end }
}
