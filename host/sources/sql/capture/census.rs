//! Answers an admin's questions about the records that exist. It has its own connection, and changes nothing.

use anyhow::Result;

use super::rules::Tree;
use super::schema::Schema;
use super::walk::Walk;
use crate::journal::Journal;
use crate::model::{Event, Monitor, Position, StageKind};
use crate::sources::Intake;
use crate::sources::sql::SqlSource;
use crate::sources::sql::connection::Connection;
use crate::sources::sql::outbox::Outbox;
use crate::sources::sql::recorder::Recorder;

pub(crate) struct Census<'a> {
    source: &'a SqlSource,
    outbox: Outbox,
    schema: Schema<'a>,
    monitor: Monitor,
}

impl<'a> Census<'a> {
    pub async fn open(name: &str, source: &'a SqlSource) -> Result<Self> {
        let mut outbox = Outbox::open(name, source).await?;
        let schema = Schema::check(&mut outbox.db, &source.capture).await?;
        Ok(Self { source, outbox, schema, monitor: Monitor::new(StageKind::Source.named(name)) })
    }

    /// Returns the next subjects' own records as a backfill would raise them, and whether they are the last.
    pub async fn subjects(
        &mut self,
        journal: &Journal,
        position: &mut Position,
    ) -> Result<(Vec<Event>, bool)> {
        let Self { source, outbox: Outbox { db, layout, .. }, schema, monitor } = self;
        let tables = schema.tables.iter().filter(|table| table.rule.is_of_subjects()).collect();
        let (rows, is_last) =
            Walk { schema, tables, owner: None, with_flagged: false }.next(db, layout, position).await?;
        let recorder = Recorder { source, intake: &Intake { journal, monitor, subscribers: &[] }, schema };
        let (events, _) = recorder.look_up(db, layout, &Vec::from_iter(&rows), false).await?;
        Ok((events.into_iter().flatten().collect(), is_last))
    }

    pub async fn close(self) {
        self.outbox.close().await;
    }
}

impl SqlSource {
    /// Gives the tree that an attribute comes from, if it comes from one.
    pub fn tree_of(&self, attribute: &str) -> Option<&Tree> {
        self.capture
            .lookups
            .values()
            .find_map(|lookup| lookup.tree.as_ref().filter(|_| lookup.mentions(attribute)))
    }

    /// Gives the labels of each row of that tree.
    pub async fn labels_of(&self, attribute: &str) -> Result<Option<Vec<Vec<String>>>> {
        let Some(tree) = self.tree_of(attribute) else { return Ok(None) };
        let mut db = Connection::open(&self.db).await?;
        let labels = tree.all_labels(&mut db).await?;
        db.close().await;
        Ok(Some(labels))
    }
}
