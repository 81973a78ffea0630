//! The ways out on which feedweir pushes.

mod file;

use std::time::Duration;

use anyhow::Result;
use tokio_util::sync::CancellationToken;

use crate::config::{Destination, Sink};
use crate::journal::{CursorId, Journal, Signal};
use crate::model::Monitor;
use crate::model::limits::BATCH_ITEMS;
use file::FileSink;

/// How long a stop waits for a delivery that is under way.
const GRACE: Duration = Duration::from_secs(2);

/// Delivers a route's entries in order, until it is stopped or something fails. The cursor moves
/// only once the destination has them, so it can always be run again.
pub(crate) async fn run(
    sink: &Sink,
    journal: &Journal,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    let id = CursorId::on_entries(&monitor.stage, &sink.reads.route);
    let mut cursor = journal.cursor(id).await?;
    let Destination::File(path) = &sink.destination;
    let mut destination = FileSink::new(path, &cursor.state);
    let mut entries = journal.watch(Signal::Entries(sink.reads.route.clone()));

    while !stop.is_cancelled() {
        entries.mark_unchanged();
        let stretch = journal.outgoing(&sink.reads, None, cursor.seq, BATCH_ITEMS).await?;
        let state = destination.prepare().await?;
        if state != cursor.state {
            cursor.state = state;
            journal.save_cursor(id, &cursor).await?;
        }
        if stretch.end == cursor.seq {
            monitor.running();
            stop.run_until_cancelled(entries.changed()).await;
            continue;
        }
        cursor.state = tokio::select! {
            state = destination.deliver(&stretch.items) => state?,
            () = async { stop.cancelled().await; tokio::time::sleep(GRACE).await } => break,
        };
        cursor.seq = stretch.end;
        journal.save_cursor(id, &cursor).await?;
        monitor.running();
    }
    Ok(())
}
