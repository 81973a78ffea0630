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
    /// The entries with these numbers are refused for their own sake.
    refuses: Mutex<BTreeSet<i64>>,
    received: Mutex<Vec<i64>>,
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
        for seq in items.iter().map(|item| item.seq().0) {
            match self.random.lock().random_range(0..15) {
                0 => anyhow::bail!("the connection broke"),
                1 => break,
                _ if self.refuses.lock().contains(&seq) => receipts.push(Receipt::Refused("no".into())),
                _ => {
                    self.received.lock().push(seq);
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
        Self { random, refuses, received: Mutex::default() }
    }

    /// Starts the sink again after each failure, as the supervisor does, until it has nothing left to do.
    async fn take_all(&self, journal: &Journal) {
        let reads: Reader = table("route = 'main'");
        let (monitor, stop) = (Monitor::new(StageKind::Sink.named("out")), CancellationToken::new());
        let sink = async {
            while deliver_to(self, SinkContext { reads: &reads, journal, monitor: &monitor }, &stop)
                .await
                .is_err()
            {}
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

#[tokio::test]
async fn each_entry_is_delivered_once_and_in_order_or_else_is_parked_once() {
    for seed in 0..5 {
        let ((journal, _dir), is_refused) = (journal().await, |seq: &i64| seq % 17 == 0);
        publish(&journal, "main", (1..=200).map(|seq| entry(seq, &seq.to_string(), "CREATED")).collect())
            .await;
        let destination = Destination::new(seed, (1..=200).filter(is_refused));
        destination.take_all(&journal).await;
        assert_eq!(*destination.received.lock(), Vec::from_iter((1..=200).filter(|seq| !is_refused(seq))));
        assert_eq!(
            parked(&journal).await,
            Vec::from_iter((1..=200).filter(is_refused).map(|seq| seq.to_string()))
        );
    }
}

#[tokio::test]
async fn a_retried_entry_is_followed_by_the_newest_of_its_resource() {
    for seed in 0..5 {
        let (journal, _dir) = journal().await;
        let entries = [("a", "CREATED"), ("a", "UPDATED"), ("a", "DELETED"), ("b", "CREATED")];
        publish(
            &journal,
            "main",
            (1..).zip(entries).map(|(seq, (uuid, action))| entry(seq, uuid, action)).collect(),
        )
        .await;
        let destination = Destination::new(seed, [1]);
        destination.take_all(&journal).await;

        destination.refuses.lock().clear();
        journal.request_retry(&Selection::default()).await.unwrap();
        destination.take_all(&journal).await;
        assert!(parked(&journal).await.is_empty());
        let received = destination.received.lock();
        assert!(received.starts_with(&[2, 3, 4]) && received.ends_with(&[1, 3]), "{received:?}");
    }
}
