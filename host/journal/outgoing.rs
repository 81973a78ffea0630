//! What readers and sinks take from a route, in their format.

use anyhow::Result;

use super::commits::Commit;
use super::{CursorId, Journal, Stretch};
use crate::config::{Format, Reader};
use crate::model::{Domain, Entry, Seq, StageId, StageKind};
use crate::wire::ferroehr;
use crate::wire::json::JsonEntry;

pub(crate) enum Outgoing {
    Entry(Entry),
    Commit(Commit),
}

impl Outgoing {
    pub fn seq(&self) -> Seq {
        match self {
            Self::Entry(entry) => entry.seq,
            Self::Commit(commit) => commit.seq,
        }
    }

    pub fn json(&self) -> Result<Vec<u8>> {
        Ok(match self {
            Self::Entry(entry) => serde_json::to_vec(&JsonEntry::from(entry))?,
            Self::Commit(commit) => ferroehr::numbered(commit.seq, &commit.envelope),
        })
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
        fn wrap<T>(Stretch { items, end }: Stretch<T>, wrap: fn(T) -> Outgoing) -> Stretch<Outgoing> {
            Stretch { items: items.into_iter().map(wrap).collect(), end }
        }
        Ok(match reader.format {
            Format::FerroEhr => {
                wrap(self.commits_after(&reader.route, domain, after, limit).await?, Outgoing::Commit)
            }
            Format::Json => wrap(self.entries_after(&reader.route, after, limit).await?, Outgoing::Entry),
        })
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
