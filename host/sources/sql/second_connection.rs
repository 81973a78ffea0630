//! In a backlog, the lookups have a connection of their own, so that they need not wait for the deletes
//! and the reads. It only ever reads, and is closed when the backlog ends.

use super::SqlSource;
use super::connection::Connection;
use crate::model::text::causes;

#[derive(Default)]
pub(super) enum SecondConnection {
    #[default]
    Closed,
    Open(Box<Connection>),
    /// The user may be allowed only one connection, so it is not asked for again in this backlog.
    Refused,
}

impl SecondConnection {
    pub async fn open(&mut self, source: &SqlSource) -> Option<&mut Connection> {
        if matches!(self, Self::Closed) {
            let opened = Connection::open(&source.db).await;
            let note = |error: &anyhow::Error| {
                tracing::debug!("the lookups share one connection: {}", causes(error))
            };
            *self = opened.inspect_err(note).map_or(Self::Refused, |db| Self::Open(db.into()));
        }
        if let Self::Open(db) = self { Some(db) } else { None }
    }

    pub async fn close(&mut self) {
        if let Self::Open(db) = std::mem::take(self) {
            db.close().await;
        }
    }
}
