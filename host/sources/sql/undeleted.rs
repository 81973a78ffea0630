//! The rows that are in the journal and may still be in the outbox. It is committed with their
//! events, which is what makes a crash between the commit and the delete harmless.

use std::collections::BTreeMap;

use super::outbox::Batch;
use super::row::Row;

/// A row's fingerprint by its order.
#[derive(Default)]
pub(super) struct Undeleted(BTreeMap<i64, u64>);

impl Undeleted {
    /// Sixteen bytes for a row: this is part of the journal's format.
    pub fn decode(bytes: &[u8]) -> Self {
        let pairs = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter();
        Self(
            pairs
                .map(|[order, fingerprint]| (i64::from_le_bytes(*order), u64::from_le_bytes(*fingerprint)))
                .collect(),
        )
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0
            .iter()
            .flat_map(|(order, fingerprint)| [order.to_le_bytes(), fingerprint.to_le_bytes()])
            .flatten()
            .collect()
    }

    /// Takes in what a read found, and gives the rows that are new. `left_out`, in order, were not read.
    pub fn admit<'a>(&mut self, batch: &'a Batch, left_out: &[i64]) -> Vec<&'a Row> {
        let before = std::mem::take(&mut self.0);
        let mut new = Vec::with_capacity(batch.rows.len());
        for row in &batch.rows {
            let fingerprint = row.fingerprint();
            new.extend((before.get(&row.order) != Some(&fingerprint)).then_some(row));
            self.0.insert(row.order, fingerprint);
        }
        // Late commits can push a known row beyond the end of a batch. It is not gone for that.
        let last = batch.rows.last().map(|row| row.order);
        self.0.extend(before.into_iter().filter(|(order, _)| {
            !batch.is_all && Some(*order) > last || left_out.binary_search(order).is_ok()
        }));
        new
    }

    /// The same row could be inserted again, even under the same number, and would then be new.
    pub fn deleted(&mut self, orders: &[i64]) {
        for order in orders {
            self.0.remove(order);
        }
    }
}
