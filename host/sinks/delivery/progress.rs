//! Commits a sink's cursor, together with what became of the entries that it has passed.

use anyhow::Result;
use async_trait::async_trait;

use super::Ahead;
use crate::journal::{Change, Cursor, CursorId, Write};
use crate::model::{Fault, Parking, PassedOver, Seq, StageId};

/// These results are committed with the cursor.
#[derive(Default)]
pub(super) struct Unsaved {
    /// Each item to park comes with `is_timed`, which is true if it is to be retried automatically.
    pub parkings: Vec<(Parking, bool)>,
    /// The log gets these in place of the parked items' errors, which may say more.
    pub to_log: Vec<String>,
    pub passed_over: Vec<(Seq, PassedOver)>,
    pub retried: Vec<Retried>,
}

/// A parked item was tried again. It has an error if it was refused once more.
pub(super) struct Retried {
    pub id: i64,
    pub error: Option<Fault>,
    pub is_timed: bool,
}

pub(super) struct Progress {
    pub sink: StageId,
    pub route: String,
    /// The sink had read up to this entry when its cursor was last saved.
    pub from: Seq,
    pub cursor: Cursor,
    pub results: Unsaved,
}

impl Unsaved {
    pub fn has_timed_retries(&self) -> bool {
        self.parkings.iter().any(|(_, is_timed)| *is_timed)
            || self.retried.iter().any(|retried| retried.is_timed)
    }
}

#[async_trait]
impl Change for Progress {
    async fn apply(self: Box<Self>, write: &mut Write<'_>) -> Result<()> {
        let Self { sink, route, from, cursor, mut results } = *self;
        for (parking, is_timed) in results.parkings {
            write.park_with_retry(&sink, parking, is_timed).await?;
        }
        for Retried { id, error, is_timed } in results.retried {
            write.settle_retry(id, error).await?;
            if is_timed {
                write.retry_later(id).await?;
            }
        }
        let cursor_id = CursorId::on_entries(&sink, &route);
        results.passed_over.sort_by_key(|(seq, _)| *seq);
        write
            .pass_over(cursor_id, from.next()..Ahead::reach_of(&cursor).next(), &results.passed_over)
            .await?;
        write.save_cursor(cursor_id, &cursor).await
    }
}
