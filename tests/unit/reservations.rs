use proptest::prelude::*;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Begin(i64, i64),
    End,
    /// A write takes its contents, after a renewal if true.
    StartWrite(bool),
    /// The write lands or not, and its reply comes or not.
    FinishWrite {
        lands: bool,
        is_confirmed: bool,
    },
    Wait(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        3 => (1..5000i64, 0..200i64).prop_map(|(first, more)| Step::Begin(first, first + more)),
        3 => Just(Step::End),
        2 => any::<bool>().prop_map(Step::StartWrite),
        2 => any::<(bool, bool)>().prop_map(|(lands, reply)| Step::FinishWrite { lands, is_confirmed: lands && reply }),
        1 => (0..3000u64).prop_map(Step::Wait),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn whatever_has_gone_out_is_written_or_reserved(steps in prop::collection::vec(step(), 1..80)) {
        let (to, mut now, mut all) = (Recipient::of_feed("ahero", "main"), Instant::now(), Reservations::default());
        let (mut in_journal, mut write) = (None::<Span>, None);
        // What was let through is under way, then noted in memory, and then written.
        let (mut under_way, mut noted) = (Vec::new(), Vec::new());
        for step in steps {
            match step {
                Step::Begin(first, last) => {
                    let span = Span { first: Seq(first), last: Seq(last) };
                    all.begin(&to, span, 1, now);
                    if all.is_granted(&to, span, now) { under_way.push(span) } else { all.end(&to, span) }
                }
                Step::End => {
                    if let Some(span) = under_way.pop() {
                        noted.push(span);
                        all.end(&to, span);
                    }
                }
                Step::StartWrite(renews) if write.is_none() => {
                    if renews {
                        all.move_on(now);
                    }
                    write = Some((all.request(), noted.len(), now));
                }
                Step::FinishWrite { lands, is_confirmed } => {
                    let Some((requested, taken, at)) = write.take() else { continue };
                    if lands {
                        in_journal = requested.first().map(|(_, span)| *span);
                        noted.drain(..taken);
                    }
                    if is_confirmed {
                        all.grant(&requested, at);
                    }
                }
                Step::Wait(millis) => now += Duration::from_millis(millis),
                Step::StartWrite(_) => {}
            }
            for span in under_way.iter().chain(&noted) {
                prop_assert!(in_journal.is_some_and(|reserved| reserved.has(*span)), "{span:?} is not in {in_journal:?}");
            }
        }
    }
}

#[test]
fn a_reader_that_keeps_up_needs_no_write_and_an_idle_one_no_reservation() {
    let (to, mut now, mut all) =
        (Recipient::of_feed("ahero", "main"), Instant::now(), Reservations::default());
    let mut waits = 0;
    for page in 0..1000 {
        let span = Span { first: Seq(page * 100 + 1), last: Seq(page * 100 + 100) };
        all.begin(&to, span, 100, now);
        let must_wait = !all.is_granted(&to, span, now);
        waits += usize::from(must_wait);
        if page % 50 == 49 {
            all.move_on(now);
        }
        if must_wait || page % 50 == 49 {
            let requested = all.request();
            all.grant(&requested, now);
        }
        all.end(&to, span);
        now += Duration::from_millis(10);
    }
    assert!(waits <= 3, "{waits}");
    all.move_on(now + IDLE_AFTER);
    assert!(all.is_empty());
}
