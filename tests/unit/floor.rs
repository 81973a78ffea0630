//! Runs the floor against a model of PostgreSQL's transactions.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::{Floor, RAISE_AFTER_ROWS};

const BATCH: usize = 1024;

#[derive(Default)]
struct Postgres {
    last_id: i64,
    last_transaction: i64,
    last_ended: i64,
    /// Each open transaction has the ids that it has drawn.
    open: BTreeMap<i64, Vec<i64>>,
    visible: BTreeSet<i64>,
}

impl Postgres {
    fn begin(&mut self) -> i64 {
        self.last_transaction += 1;
        self.open.insert(self.last_transaction, Vec::new());
        self.last_transaction
    }

    fn insert(&mut self, transaction: i64, count: i64) {
        self.open.get_mut(&transaction).unwrap().extend(self.last_id + 1..=self.last_id + count);
        self.last_id += count;
    }

    fn end(&mut self, transaction: i64, commits: bool) {
        self.visible.extend(self.open.remove(&transaction).unwrap().into_iter().filter(|_| commits));
        self.last_ended = self.last_ended.max(transaction);
    }

    fn commit_rows(&mut self, count: i64) {
        let transaction = self.begin();
        self.insert(transaction, count);
        self.end(transaction, true);
    }

    /// Reads and deletes one batch as the outbox does, and insists that the floor hides no row.
    fn drain_batch(&mut self, floor: &mut Floor) {
        if floor.deleted >= RAISE_AFTER_ROWS {
            let next = self.last_ended + 1;
            floor.after_snapshot(self.open.keys().next().map_or(next, |oldest| next.min(*oldest)), next);
        }
        let rows: Vec<i64> = self.visible.range(floor.lowest()..).copied().take(BATCH).collect();
        assert_eq!(rows.first(), self.visible.first(), "a row lies below the floor");
        floor.after_read(rows.first().copied());
        if !rows.is_empty() {
            let delete = self.begin();
            rows.iter().for_each(|id| _ = self.visible.remove(id));
            self.end(delete, true);
        }
        floor.after_delete(&rows);
    }

    fn drain(&mut self, floor: &mut Floor) {
        while !self.visible.is_empty() {
            self.drain_batch(floor);
        }
        self.drain_batch(floor);
    }
}

#[test]
fn no_committed_row_ever_lies_below_the_floor() {
    for seed in 0..12 {
        let (mut random, mut db, mut floor) =
            (StdRng::seed_from_u64(seed), Postgres::default(), Floor::default());
        for _ in 0..400 {
            let some_open = db.open.keys().copied().nth(random.random_range(0..3));
            match (random.random_range(0..20), some_open) {
                (0, _) => _ = db.begin(),
                (1..4, Some(slow)) => db.insert(slow, 1),
                (4..6, Some(slow)) => db.end(slow, random.random_bool(0.8)),
                (6..11, _) => db.commit_rows(random.random_range(1..1500)),
                _ => db.drain_batch(&mut floor),
            }
        }
        assert!(floor.at.is_some(), "seed {seed}: the floor never rose");
    }
}

#[test]
fn the_floor_waits_for_an_open_transaction_and_then_rises_past_it() {
    let (mut db, mut floor, backlog) = (Postgres::default(), Floor::default(), 3 * RAISE_AFTER_ROWS as i64);
    let slow = db.begin();
    db.insert(slow, 1);
    db.commit_rows(backlog);
    db.drain(&mut floor);
    assert_eq!(floor.at, None);

    db.end(slow, true);
    db.commit_rows(backlog);
    db.drain(&mut floor);
    assert!(floor.lowest() > backlog);
}
