//! What the unit and model tests share. Each of those is a module of the code that it tests.

use proptest::test_runner::{Config, RngSeed};
use serde::de::DeserializeOwned;
use tempfile::TempDir;

use crate::config::{Database, Document, Node};
use crate::journal::{Journal, NewEntries};
use crate::model::{Draft, Entry, Event, Seq};

/// The journal lasts as long as the folder.
pub async fn journal() -> (Journal, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    (Journal::open(&Database::Sqlite(dir.path().join("feedweir.db"))).await.unwrap(), dir)
}

pub fn table<T: DeserializeOwned>(toml: &str) -> T {
    let document = Document::new("test.toml".as_ref(), Some(toml.into()));
    Node::parse(&document).and_then(|root| root.read()).unwrap_or_else(|| panic!("{}", document.finish().0))
}

pub fn entry(event: i64, uuid: &str, action: &str) -> Entry {
    let (kind, category) = ("Patient".into(), "patient".into());
    let body = Draft { kind, category, uuid: uuid.into(), action: action.into(), ..Draft::default() };
    Entry::new(&Event { seq: Seq(event), ..Event::default() }, body)
}

pub async fn publish(journal: &Journal, route: &str, entries: Vec<Entry>) {
    let mut write = journal.write().await.unwrap();
    write.publish(vec![NewEntries::new(route, 100, entries, Vec::new())]).await.unwrap();
    write.commit().await.unwrap();
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(8470), failure_persistence: None, ..Config::default() }
}
