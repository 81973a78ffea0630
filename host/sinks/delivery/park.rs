//! Parks a sink's next entry when an admin asks for it.

use anyhow::Result;

use crate::journal::{Cursor, CursorId, Journal, Write};
use crate::model::{PassedOver, Seq, StageId};
use crate::publishing::Reader;

/// The sink must not be running. It returns the write to commit, or else the `seq` of the sink's next entry
/// if that is not the one meant: the sink may have moved on since the admin looked.
pub(crate) async fn park_next<'a>(
    journal: &'a Journal,
    sink: &StageId,
    reads: &Reader,
    meant: Seq,
    why: &str,
) -> Result<Result<Write<'a>, Option<Seq>>> {
    let id = CursorId::on_entries(sink, &reads.route);
    let cursor = journal.cursor(id).await?;
    let (mut after, mut withheld) = (cursor.seq, Vec::new());
    let item = loop {
        let mut slice = reads.read(journal, None, after, 1).await?;
        withheld.extend(slice.hidden.iter().map(|seq| (*seq, PassedOver::Withheld)));
        match slice.items.pop() {
            Some(item) if item.seq() == meant => break item,
            None if slice.end > after => after = slice.end,
            other => return Ok(Err(other.map(|item| item.seq()))),
        }
    };
    let mut write = journal.write().await?;
    // In a cluster the sink may be running on another node until this write takes its lease.
    let now = write.cursor(id).await?;
    if now.seq != cursor.seq {
        return Ok(Err(Some(now.seq.next())));
    }
    write.park(sink, item.parking(&reads.route, why)?).await?;
    write.pass_over(id, cursor.seq.next()..meant.next(), &withheld).await?;
    write.save_cursor(id, &Cursor { seq: meant, ..now }).await?;
    Ok(Ok(write))
}
