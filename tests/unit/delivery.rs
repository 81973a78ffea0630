//! Runs the delivery loop against a destination that fails, refuses and confirms only in part.

use std::collections::BTreeSet;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::journal::Selection;
use crate::model::StageKind;
use crate::test_support::{entry, journal, publish, table};

struct Destination {
    random: Mutex<StdRng>,
    /// The entries with these numbers are refused for their own sake, with this blame.
    refuses: Mutex<BTreeSet<i64>>,
    blame: Blame,
    /// Every entry is refused until so many have been offered.
    outage: Mutex<usize>,
    /// If true, the connection breaks now and then.
    is_flaky: bool,
    received: Mutex<Vec<i64>>,
    /// A message whose id has come before is confirmed and dropped, as JetStream does.
    message_ids: Mutex<BTreeSet<uuid::Uuid>>,
}

impl SinkType for Destination {
    fn connection<'a>(&'a self, _: SinkContext<'a>, _: &[u8]) -> Result<Box<dyn SinkConnection + 'a>> {
        Ok(Box::new(self))
    }
}

#[async_trait::async_trait]
impl SinkConnection for &Destination {
    fn batch_size(&self) -> usize {
        self.random.lock().random_range(1..20)
    }

    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        for item in items {
            let (seq, mut outage) = (item.seq().0, self.outage.lock());
            match self.random.lock().random_range(0..15) {
                0 if self.is_flaky => anyhow::bail!("the connection broke"),
                1 => break,
                _ if *outage > 0 || self.refuses.lock().contains(&seq) => {
                    *outage = outage.saturating_sub(1);
                    receipts.push(self.blame.receipt(anyhow::anyhow!("no")));
                    break;
                }
                _ => {
                    self.received
                        .lock()
                        .extend(self.message_ids.lock().insert(item.message_id()).then_some(seq));
                    receipts.push(Receipt::Delivered);
                }
            }
        }
        Ok(())
    }
}

impl Destination {
    fn new(seed: u64, refuses: impl IntoIterator<Item = i64>) -> Self {
        let (random, refuses) = (StdRng::seed_from_u64(seed).into(), BTreeSet::from_iter(refuses).into());
        let (outage, received, message_ids) = Default::default();
        Self { random, refuses, blame: Blame::Item, outage, is_flaky: true, received, message_ids }
    }

    fn unclear(seed: u64, refuses: impl IntoIterator<Item = i64>) -> Self {
        Self { blame: Blame::Unclear, is_flaky: false, ..Self::new(seed, refuses) }
    }

    /// Starts the sink again after each failure, as the supervisor does, until it has nothing left to do.
    async fn take_all(&self, journal: &Journal) {
        let config: Sink = table("route = 'main'\ntype = 'file'\npath = 'unused'");
        let reads = &config.reads;
        let (monitor, stop) = (Monitor::new(StageKind::Sink.named("out")), CancellationToken::new());
        let sink = async {
            let context = SinkContext { sink: &config, reads, session: None, journal, monitor: &monitor };
            while deliver_to(&Connections { destination: self, context, maker: None }, &stop).await.is_err() {
            }
        };
        let until_done = async {
            let head = journal.entry_head("main").await.unwrap();
            while reads.passed(journal, &monitor.stage).await.unwrap() < head
                || !journal.retries(&monitor.stage, 1).await.unwrap().is_empty()
            {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            stop.cancel();
        };
        tokio::time::timeout(Duration::from_secs(120), async { tokio::join!(sink, until_done) })
            .await
            .unwrap();
    }
}

async fn parked(journal: &Journal) -> Vec<String> {
    let items = journal.parked(&Selection::default(), 0, 1000).await.unwrap();
    items.into_iter().filter_map(|item| item.about.uuid).collect()
}

async fn with_entries(
    entries: impl IntoIterator<Item = (impl ToString, &str)>,
) -> (Journal, tempfile::TempDir) {
    let (journal, dir) = journal().await;
    let entries = (1..).zip(entries).map(|(seq, (uuid, action))| entry(seq, &uuid.to_string(), action));
    publish(&journal, "main", entries.collect()).await;
    (journal, dir)
}

#[tokio::test]
async fn each_entry_is_delivered_once_and_in_order_or_else_is_parked_once() {
    // The bad ones are the very first, some here and there, and a long run.
    let is_refused = |seq: &i64| *seq < 3 || seq % 17 == 0 || (50..180).contains(seq);
    for (seed, destination) in
        (0..2).flat_map(|seed| [(seed, Destination::new as fn(_, _) -> _), (seed, Destination::unclear)])
    {
        let (journal, _dir) = with_entries((1..=200).map(|seq| (seq, "CREATED"))).await;
        let destination = destination(seed, (1..=200).filter(is_refused));
        destination.take_all(&journal).await;
        assert_eq!(*destination.received.lock(), Vec::from_iter((1..=200).filter(|seq| !is_refused(seq))));
        assert_eq!(
            parked(&journal).await,
            Vec::from_iter((1..=200).filter(is_refused).map(|seq| seq.to_string()))
        );
    }
}

#[tokio::test]
async fn an_outage_parks_nothing_and_each_resource_ends_on_its_newest_wherever_it_ends() {
    for offers in 1..10 {
        let (journal, _dir) =
            with_entries(["a", "b", "a", "b", "a", "b"].map(|uuid| (uuid, "UPDATED"))).await;
        let destination = Destination { outage: offers.into(), ..Destination::unclear(offers as u64, []) };
        destination.take_all(&journal).await;
        assert!(parked(&journal).await.is_empty());
        let received = destination.received.lock().clone();
        // One entry goes early if the outage ends in the middle of the look ahead.
        let in_turn = if offers < 6 { &received[1..] } else { &received[..] };
        assert!(in_turn.is_sorted() && BTreeSet::from_iter(&received).len() == 6, "{offers}: {received:?}");
        let last_of = |parity| received.iter().rfind(|seq| *seq % 2 == parity);
        assert_eq!([last_of(1), last_of(0)], [Some(&5), Some(&6)], "{offers}: {received:?}");
    }
}

#[tokio::test]
async fn a_retried_entry_is_followed_by_the_newest_that_its_resource_had_delivered() {
    for seed in 0..5 {
        let entries = [("a", "CREATED"), ("a", "UPDATED"), ("a", "DELETED"), ("b", "CREATED"), ("a", "BAD")];
        let (journal, _dir) = with_entries(entries).await;
        let destination = Destination { is_flaky: false, ..Destination::new(seed, [1, 5]) };
        destination.take_all(&journal).await;

        // While the repeat is refused, the late entry stays parked.
        for (refuses, still_parked) in [(vec![3, 5], 2), (vec![5], 1)] {
            *destination.refuses.lock() = refuses.into_iter().collect();
            journal.request_retry(&Selection::default()).await.unwrap();
            destination.take_all(&journal).await;
            assert_eq!(parked(&journal).await.len(), still_parked);
        }
        assert_eq!(*destination.received.lock(), [2, 3, 4, 1, 3]);
    }
}
