//! Keeps the reservations in a SQLite journal's lock file while the journal cannot be written, so that a full disk
//! stops no feed. The room is taken at the start, and is then only overwritten.

use std::collections::BTreeMap;
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::reservations::Span;
use crate::journal::Journal;
use crate::journal::logs::checked;
use crate::journal::restoring::signs::POSITION_BYTES;
use crate::model::Recipient;

/// This is enough for about 1,500 recipients.
const ROOM_BYTES: usize = 64 * 1024;

/// The serialised form is part of the journal's format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Spare {
    pub renewed_at: i64,
    /// These only grow, since the disclosures within them are not written either.
    pub spans: BTreeMap<Recipient, Span>,
}

impl Spare {
    pub fn with(mut self, reserved: &[(Recipient, Span)]) -> Self {
        for (to, span) in reserved {
            self.spans.entry(to.clone()).and_modify(|own| *own = own.with(*span)).or_insert(*span);
        }
        Self { renewed_at: jiff::Timestamp::now().as_microsecond(), ..self }
    }
}

impl Journal {
    /// Gives what the last process has left there. The error means that a power cut has torn it.
    pub(super) fn read_spare(&self) -> Result<Spare, checked::Damaged> {
        let mut room = vec![0; ROOM_BYTES];
        match self
            .shared
            .lock
            .as_ref()
            .map(|file| (file.read_exact_at(&mut room, POSITION_BYTES as u64), file))
        {
            Some((Ok(()), _)) if room.iter().any(|byte| *byte != 0) => checked::decode(&room),
            Some((Err(_), file)) => {
                // If there is no room even for this, a full disk stops the feeds.
                let _ = file.write_all_at(&vec![0; ROOM_BYTES], POSITION_BYTES as u64);
                Ok(Spare::default())
            }
            _ => Ok(Spare::default()),
        }
    }

    pub(super) async fn write_spare(&self, spare: &Spare) -> Result<()> {
        let (room, journal) = (checked::encode_padded(spare, ROOM_BYTES)?, self.clone());
        ensure!(room.len() == ROOM_BYTES, "there are too many recipients");
        let write = move || {
            let file = journal.shared.lock.as_ref().context("the journal has no lock file")?;
            file.write_all_at(&room, POSITION_BYTES as u64)?;
            Ok(file.sync_data()?)
        };
        tokio::task::spawn_blocking(write).await?
    }
}
