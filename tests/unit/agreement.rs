//! Two sides that edit, delete, lose messages, crash and are restored, with the real rules between them.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;

const ROWS: usize = 3;

/// A content of 0 is a deleted row. It remembers every edit that it was made in the knowledge of.
#[derive(Clone, Default, Debug)]
struct Value {
    content: i64,
    edits: BTreeSet<i64>,
}

#[derive(Clone)]
struct Offer {
    row: usize,
    value: Value,
    version: Version,
}

#[derive(Clone, Default)]
struct Message {
    numbers: Numbers,
    /// Each agreed offer has its count, and the edits that the agreed row knows of.
    answers: Vec<Option<(i64, BTreeSet<i64>)>>,
    offers: Vec<Offer>,
    compare: bool,
}

/// All of this is in one database, and so is restored together.
#[derive(Clone, Default)]
struct Side {
    rows: [Value; ROWS],
    /// Each row has the content and the count of its last agreement.
    ledger: [(i64, i64); ROWS],
    to_offer: BTreeSet<usize>,
    sent: Message,
}

#[derive(Default)]
struct World {
    sides: [Side; 2],
    /// It gives out times, ids and contents.
    clock: i64,
    conflicts: BTreeSet<usize>,
    writes: usize,
}

impl Side {
    fn version(&self, row: usize) -> Version {
        let (agreed, count) = self.ledger[row];
        Version { count, changed: agreed != self.rows[row].content, doubted: false }
    }

    fn repeat(&self) -> Message {
        Message { offers: Vec::new(), ..self.sent.clone() }
    }
}

impl World {
    fn tick(&mut self) -> i64 {
        self.clock += 1;
        self.clock
    }

    fn edit(&mut self, side: usize, row: usize, deletes: bool) {
        let (edit, side) = (self.tick(), &mut self.sides[side]);
        let value = &mut side.rows[row];
        if !deletes || side.ledger[row].0 != 0 {
            value.content = if deletes { 0 } else { edit };
            value.edits.extend((!deletes).then_some(edit));
            side.to_offer.insert(row);
        }
    }

    fn turn(&mut self, own: usize, mut message: Message) -> Message {
        let (now, side) = (self.tick(), &mut self.sides[own]);
        let arrival = arrival(side.sent.numbers, message.numbers);
        match arrival {
            Arrival::Repeat => return side.repeat(),
            Arrival::Stranger => (message.answers, message.offers) = Default::default(),
            Arrival::Next => {}
        }
        if message.compare || arrival == Arrival::Stranger {
            side.to_offer.extend(0..ROWS);
        }
        for (place, Offer { row, value, .. }) in std::mem::take(&mut side.sent.offers).into_iter().enumerate()
        {
            match message.answers.get(place) {
                Some(Some((count, edits))) => {
                    side.ledger[row] = (value.content, *count);
                    side.rows[row].edits.extend(edits);
                }
                Some(None) => {}
                None => _ = side.to_offer.insert(row),
            }
        }
        let mut answers = Vec::new();
        for Offer { row, value, version } in message.offers {
            let (ours, stored) = (side.version(row), &mut side.rows[row]);
            let verdict = decide(ours, version, stored.content == value.content);
            if verdict == Verdict::TakeTheirs {
                let is_lost = stored.content != 0 && !value.edits.contains(&stored.content);
                assert!(!is_lost, "{value:?} has replaced {stored:?}, which it knew nothing of");
                (stored.content, self.writes) = (value.content, self.writes + 1);
            }
            let is_agreed = matches!(verdict, Verdict::Agree | Verdict::TakeTheirs);
            if is_agreed {
                stored.edits.extend(value.edits);
                side.ledger[row] = (value.content, next_count(ours, version, now));
                self.conflicts.remove(&row);
            }
            side.to_offer.extend((verdict == Verdict::KeepOurs).then_some(row));
            self.conflicts.extend((verdict == Verdict::Conflict).then_some(row));
            answers.push(is_agreed.then(|| (side.ledger[row].1, side.rows[row].edits.clone())));
        }
        let offers = std::mem::take(&mut side.to_offer).into_iter();
        let offers = offers
            .map(|row| Offer { row, value: side.rows[row].clone(), version: side.version(row) })
            .collect();
        let numbers = Numbers { id: now, answers_id: message.numbers.id };
        side.sent = Message { numbers, answers, offers, compare: arrival == Arrival::Stranger };
        side.sent.clone()
    }

    /// Returns the child's next request.
    fn exchange(&mut self, request: Message) -> Message {
        let reply = self.turn(0, request);
        self.turn(1, reply)
    }
}

fn run(seed: u64, restores: bool, both_edit: bool) -> World {
    let (mut random, mut world) = (StdRng::seed_from_u64(seed), World::default());
    world.sides[1].sent.numbers.id = world.tick();
    let (mut request, mut backups) = (world.sides[1].repeat(), BTreeMap::new());
    let mut late: Option<Message> = None;
    for _ in 0..120 {
        let (side, row) = (random.random_range(0..2), random.random_range(0..ROWS));
        match random.random_range(0..14) {
            0..4 => world.edit(if both_edit { side } else { row % 2 }, row, random.random_bool(0.2)),
            4..9 => request = world.exchange(request),
            // The request is lost or held up, or the child crashes.
            9 => late = Some(std::mem::replace(&mut request, world.sides[1].repeat())),
            10 => {
                world.turn(0, request);
                request = world.sides[1].repeat();
            }
            11 => {
                let is_current = |late: &Message| restores || late.numbers == request.numbers;
                late.take().filter(is_current).into_iter().for_each(|late| _ = world.turn(0, late));
            }
            12 => _ = backups.insert(side, world.sides[side].clone()),
            _ => {
                if let Some(backup) = backups.get(&side).filter(|_| restores) {
                    world.sides[side] = backup.clone();
                    request = world.sides[1].repeat();
                }
            }
        }
    }
    for _ in 0..6 {
        request = world.exchange(request);
    }
    let writes = world.writes;
    request = world.exchange(request);
    assert!(request.offers.is_empty() && world.writes == writes, "seed {seed}: it echoes");
    for row in (0..ROWS).filter(|row| !world.conflicts.contains(row)) {
        assert_eq!(
            world.sides[0].rows[row].content, world.sides[1].rows[row].content,
            "seed {seed}, row {row}"
        );
    }
    world
}

#[test]
fn lost_messages_and_crashes_never_make_a_conflict_of_one_sides_edits() {
    for seed in 0..1000 {
        assert_eq!(run(seed, false, false).conflicts, BTreeSet::new(), "seed {seed}");
    }
}

#[test]
fn when_both_edit_the_copies_agree_or_are_in_conflict_and_no_edit_is_overwritten_unseen() {
    let conflicts: usize = (0..1000).map(|seed| run(seed, false, true).conflicts.len()).sum();
    assert!(conflicts > 0);
}

#[test]
fn the_same_holds_when_either_side_is_restored() {
    let writes: usize = (0..3000).map(|seed| run(seed, true, seed % 2 == 0).writes).sum();
    assert!(writes > 0);
}

#[test]
fn a_doubted_change_is_a_conflict_until_the_other_side_gives_way() {
    let (agreed, doubted) =
        (Version { count: 5, ..Version::default() }, Version { count: 5, changed: true, doubted: true });
    assert_eq!(decide(agreed, doubted, false), Verdict::Conflict);
    assert_eq!(decide(Version { count: YIELDING, ..agreed }, doubted, false), Verdict::TakeTheirs);
}

#[test]
fn the_parents_metadata_stands_unless_that_would_undo_an_edit_since_the_agreement() {
    let version = |count, changed| Version { count, changed, doubted: false };
    assert_eq!(decide_metadata(version(0, true), version(0, true), false), Verdict::TakeTheirs);
    assert_eq!(decide_metadata(version(7, false), version(5, false), false), Verdict::TakeTheirs);
    assert_eq!(decide_metadata(version(5, true), version(5, false), false), Verdict::KeepOurs);
    assert_eq!(decide_metadata(version(5, true), version(5, true), false), Verdict::Conflict);
}
