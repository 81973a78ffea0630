//! Tracks the rows that are in the journal and may still be in the outbox. The list is committed with
//! their events, which is what makes a crash between the commit and the delete harmless.

use super::outbox::Batch;
use super::row::Row;

/// The list holds each row's order and fingerprint, and is sorted.
#[derive(Default)]
pub(crate) struct Undeleted(Vec<(i64, u64)>);

impl Undeleted {
    /// Each row takes sixteen bytes. This encoding is part of the journal's format.
    pub fn decode(bytes: &[u8]) -> Self {
        let pairs = bytes.as_chunks::<8>().0.as_chunks::<2>().0.iter();
        let rows = pairs.map(|[order, hash]| (i64::from_le_bytes(*order), u64::from_le_bytes(*hash)));
        Self(rows.collect())
    }

    pub fn encode(&self) -> Vec<u8> {
        let pair = |(order, fingerprint): &(i64, u64)| [order.to_le_bytes(), fingerprint.to_le_bytes()];
        self.0.iter().map(pair).collect::<Vec<_>>().into_flattened().into_flattened()
    }

    /// Takes in a batch, and returns its new rows. The sorted `left_out` names rows that the read skipped.
    pub fn admit<'a>(&mut self, batch: &'a Batch, left_out: &[i64]) -> Vec<&'a Row> {
        let before = std::mem::take(&mut self.0);
        let mut new = Vec::with_capacity(batch.rows.len());
        for row in &batch.rows {
            let known = (row.order, row.fingerprint());
            new.extend(before.binary_search(&known).is_err().then_some(row));
            self.0.push(known);
        }
        // Late commits can push a known row beyond the end of a batch. That does not mean that it is gone.
        let last = batch.rows.last().map(|row| row.order);
        self.0.extend(before.into_iter().filter(|(order, _)| {
            !batch.reached_end && Some(*order) > last || left_out.binary_search(order).is_ok()
        }));
        self.0.sort();
        new
    }

    /// Forgets the rows in the sorted `orders`. The same row could be inserted again, even under the same
    /// number, and would then be new.
    pub fn deleted(&mut self, orders: &[i64]) {
        self.0.retain(|(order, _)| orders.binary_search(order).is_err());
    }
}
