//! Gives the events that a backfill would raise for given rows, so that filters can judge them as they are now.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::expressions::{Form, View, copied_in};
use super::schema::{CapturedTable, CheckedLookup, Schema};
use super::walk::select;
use crate::journal::Journal;
use crate::model::text::listed;
use crate::model::{Event, Monitor, StageKind};
use crate::sources::Intake;
use crate::sources::sql::SqlSource;
use crate::sources::sql::connection::Connection;
use crate::sources::sql::dialect::literal;
use crate::sources::sql::layout::Layout;
use crate::sources::sql::outbox::Outbox;
use crate::sources::sql::recorder::Recorder;

/// A describer keeps what checking the rules has found out, since that takes hundreds of queries.
pub(crate) struct Describer {
    pub name: String,
    pub source: SqlSource,
    layout: Arc<Layout>,
    /// Each table that exists has its columns of MySQL's type TIMESTAMP.
    tables: Vec<(String, Vec<String>)>,
    /// Each lookup that applies has the columns that it selects.
    lookups: Vec<(String, Vec<String>)>,
}

impl Describer {
    pub async fn open(name: &str, source: &SqlSource) -> Result<Self> {
        let mut outbox = Outbox::open(name, source).await?;
        let Schema { tables, lookups, .. } = Schema::check(&mut outbox.db, &source.capture).await?;
        let tables = tables.into_iter().map(|table| (table.name.into(), table.timestamps)).collect();
        let lookups = lookups.into_iter().map(|checked| (checked.name.into(), checked.columns)).collect();
        let layout = outbox.layout.clone();
        outbox.close().await;
        Ok(Self { name: name.into(), source: source.clone(), layout, tables, lookups })
    }

    fn schema(&self) -> Schema<'_> {
        let capture = &self.source.capture;
        let tables = self.tables.iter().map(|(name, timestamps)| CapturedTable {
            timestamps: timestamps.clone(),
            ..CapturedTable::unchecked(name, &capture.rules[name])
        });
        let lookups = self.lookups.iter().map(|(name, columns)| CheckedLookup {
            name,
            lookup: &capture.lookups[name],
            columns: columns.clone(),
        });
        Schema { tables: tables.collect(), lookups: lookups.collect(), notes: Vec::new() }
    }

    /// Returns an event for each owner of each row that has one of `ids` in the quoted column, with that id.
    pub async fn events(
        &self,
        db: &mut Connection,
        journal: &Journal,
        (table, column): (&str, &str),
        ids: &[&str],
    ) -> Result<Vec<(String, Event)>> {
        let (schema, engine, column) = (self.schema(), db.engine, format!("t.{column}"));
        let table = schema.table(table).with_context(|| format!("the table \"{table}\" has gone"))?;
        let views = View::all(table.rule, "t");
        let views = Vec::from_iter(views.iter().map(|view| copied_in(engine, Form::Current, table, view)));
        let test = format!("{column} in ({})", listed(ids.iter().map(|id| literal(engine, id))));
        let found = select(db, &self.layout, table, "CREATED", &column, &views, &test).await?;
        let monitor = Monitor::new(StageKind::Source.named(&self.name));
        let intake = Intake { journal, monitor: &monitor, subscribers: &[] };
        let recorder = Recorder { source: &self.source, intake: &intake, schema: &schema };
        let rows = Vec::from_iter(found.iter().map(|(_, row)| row));
        let (events, _) = recorder.look_up(db, &self.layout, &rows, false).await?;
        Ok(found.into_iter().zip(events).filter_map(|((id, _), event)| id.zip(event.ok())).collect())
    }
}
