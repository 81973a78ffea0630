//! Drives the window with a clock of its own, through failures and restarts.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::model::Entry;
use crate::sinks::Ahead;
use crate::test_support::entry;

fn item(seq: i64, subject: impl ToString, uuid: impl ToString) -> Outgoing {
    let plain = entry(seq, &uuid.to_string(), "UPDATED");
    Outgoing::Entry(Entry { seq: Seq(seq), subject: Some(subject.to_string()), ..plain })
}

#[test]
fn each_entry_is_finished_once_and_only_after_the_older_ones_that_share_an_id() {
    for seed in 0..30 {
        let mut random = StdRng::seed_from_u64(seed);
        // A record may move to another subject, and a subject's own record has its id as the uuid.
        let ids = Vec::from_iter((0..200).map(|_| (random.random_range(0..12), random.random_range(8..40))));
        let shares = |one: &(i32, i32), other: &(i32, i32)| {
            [one.0, one.1].iter().any(|id| *id == other.0 || *id == other.1)
        };
        let (mut window, mut ahead, mut now) = (Window::new(8), Ahead::default(), Instant::now());
        let (mut read_to, mut under_way, mut done) = (Seq(0), Vec::new(), BTreeSet::new());
        while done.len() < ids.len() {
            now += Duration::from_millis(50);
            match random.random_range(0..40) {
                0 => {
                    ahead.update(read_to, window.waiting());
                    assert!((1..=200).all(|seq| ahead.has_passed(Seq(seq)) == done.contains(&seq)));
                    (window, read_to, under_way) = (Window::new(8), ahead.passed_from(Seq(0)), Vec::new());
                }
                1..8 if read_to.0 < 200 => {
                    read_to = Seq(200.min(ahead.passed_from(read_to).0 + 1));
                    let (subject, uuid) = ids[read_to.0 as usize - 1];
                    if !ahead.has_passed(read_to) {
                        window.add(item(read_to.0, subject, uuid));
                    }
                }
                8..24 => {
                    let Some(seq) = window.start(now).map(|item| item.seq().0) else { continue };
                    let is_clear = |older: i64| {
                        done.contains(&older) || !shares(&ids[older as usize - 1], &ids[seq as usize - 1])
                    };
                    assert!((1..seq).all(is_clear) && !under_way.contains(&seq), "{seed}: {seq}");
                    under_way.push(seq);
                }
                chance if !under_way.is_empty() => {
                    let seq = under_way.swap_remove(random.random_range(0..under_way.len()));
                    if chance < 30 {
                        window.fail(Seq(seq), now, None);
                    } else {
                        window.finish(Seq(seq));
                        window.note_success();
                        assert!(done.insert(seq));
                    }
                }
                _ => {}
            }
        }
        assert!(window.queues.is_empty() && window.failing_since.is_empty() && window.bytes == 0);
    }
}

#[test]
fn an_outage_gets_few_requests_and_subjects_that_fail_stop_no_other() {
    let (mut window, begun) = (Window::new(8), Instant::now());
    (1..=1000).for_each(|seq| window.add(item(seq, seq, seq)));
    let (mut now, mut requests) = (begun, 0);
    while now < begun + Duration::from_secs(100) {
        now = window.next_start(now).unwrap().max(now);
        let seq = window.start(now).unwrap().seq();
        window.fail(seq, now, None);
        requests += 1;
    }
    assert!((40..60).contains(&requests), "{requests}");

    let mut passed = 0;
    while passed < 900 && now < begun + Duration::from_secs(600) {
        now = window.next_start(now).unwrap().max(now);
        match window.start(now).unwrap().seq() {
            seq if seq.0 <= 100 => window.fail(seq, now, None),
            seq => {
                window.finish(seq);
                window.note_success();
                passed += 1;
            }
        }
    }
    assert_eq!(passed, 900);
}

#[test]
fn subjects_that_hang_leave_half_of_the_places_and_an_entry_that_needs_no_request_no_wait() {
    let (mut window, mut now) = (Window::new(8), Instant::now());
    for seq in 1..=20 {
        window.add(item(seq, seq, seq));
        now += LONGEST_WAIT;
        window.fail(window.ready.clone().pop_front().unwrap(), now, None);
        window.ready.clear();
    }
    now += LONGEST_WAIT;
    for _ in 0..3 {
        let seq = window.start(now).unwrap().seq();
        assert!(window.start(now).is_none());
        window.finish(seq);
    }
    window.note_success();
    (21..=30).for_each(|seq| window.add(item(seq, seq, seq)));
    let started = Vec::from_iter(std::iter::from_fn(|| window.start(now)).map(|item| item.seq().0));
    assert_eq!(started, [4, 5, 6, 7, 21, 22, 23, 24]);
}

#[test]
fn reading_stops_while_too_much_waits() {
    let mut window = Window::new(8);
    window.add(item(1, "slow", 1));
    window.start(Instant::now()).unwrap();
    let mut count = 1;
    while window.wants_more() {
        count += 1;
        window.add(item(count, "slow", count));
    }
    assert_eq!(count as usize, MOST_WAITING);
}
