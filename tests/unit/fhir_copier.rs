//! Runs a pull and a push against two servers in memory, which lose requests and replies.

use std::cell::RefCell;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::*;
use crate::test_support::{entry, journal, table};

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    LostRequest,
    LostReply,
}

/// It holds the one record `Patient/p`.
#[derive(Default)]
struct Server {
    /// Each version has the patient's name, or none where the record was deleted.
    versions: RefCell<Vec<Option<String>>>,
    next_fault: RefCell<Option<Fault>>,
    writes: RefCell<usize>,
}

impl Server {
    fn edit(&self, name: Option<&str>) {
        self.versions.borrow_mut().push(name.map(String::from));
    }

    fn name(&self) -> Option<String> {
        self.versions.borrow().last().cloned().flatten()
    }

    fn resources(&self) -> Vec<Option<Resource>> {
        let resource = |(version, name): (usize, &Option<String>)| {
            let meta = json!({"versionId": version.to_string()});
            let json = json!({"resourceType": "Patient", "id": "p", "name": name.as_ref()?, "meta": meta});
            Resource::parse(json.to_string().into(), "Patient", "p")
        };
        self.versions.borrow().iter().enumerate().map(resource).collect()
    }
}

impl RecordStore for &Server {
    async fn read(&mut self, _: &Record) -> Result<Option<Resource>> {
        Ok(self.resources().pop().flatten())
    }

    async fn history(&mut self, _: &Record) -> Result<Vec<Resource>> {
        Ok(self.resources().into_iter().flatten().collect())
    }

    async fn write(
        &mut self,
        record: &Record,
        old: Option<&Resource>,
        new: Option<&Resource>,
    ) -> Result<Written> {
        let fault = self.next_fault.take();
        anyhow::ensure!(fault != Some(Fault::LostRequest), "the request was lost");
        if self.read(record).await?.map(|now| now.version) != old.map(|old| old.version.clone()) {
            return Ok(Written::Stale("412".into()));
        }
        let body: serde_json::Value =
            new.map_or(json!({}), |new| serde_json::from_slice(&new.body().unwrap()).unwrap());
        self.edit(body["name"].as_str());
        *self.writes.borrow_mut() += 1;
        anyhow::ensure!(fault != Some(Fault::LostReply), "the reply was lost");
        Ok(Written::Landed(self.read(record).await?))
    }
}

struct Pair {
    servers: [Server; 2],
    journal: Journal,
    on_conflict: &'static str,
    _dir: tempfile::TempDir,
}

impl Pair {
    /// Both servers have the record, and it has been copied once.
    async fn new() -> Self {
        let pair = Self::empty().await;
        pair.servers[0].edit(Some("first"));
        assert!(matches!(pair.copy(0, "CREATED").await, Ok(Outcome::Written)));
        pair
    }

    async fn empty() -> Self {
        let (journal, _dir) = journal().await;
        Self { servers: Default::default(), journal, on_conflict: "park", _dir }
    }

    async fn copy(&self, from: usize, action: &str) -> Result<Outcome> {
        self.copy_event(1, from, action).await
    }

    /// Each call has a new copier, as after a crash.
    async fn copy_event(&self, event: i64, from: usize, action: &str) -> Result<Outcome> {
        let (to, on_conflict) = (1 - from, self.on_conflict);
        let fhir: Fhir = table(&format!(
            "from.url = 'http://s{from}'\nto.url = 'http://s{to}'\non_conflict = '{on_conflict}'"
        ));
        let record = Record::find(&fhir.from.remote.url, "Patient/p").unwrap();
        let mut copier = Copier::new(&fhir, &self.journal, &self.servers[from], &self.servers[to]);
        copier.copy(&entry(event, "p", action), &record).await
    }

    fn names(&self) -> [Option<String>; 2] {
        self.servers.each_ref().map(Server::name)
    }
}

#[tokio::test]
async fn edits_that_take_turns_arrive_through_lost_requests_and_replies_with_no_conflict_or_echo() {
    for seed in 0..4 {
        let (pair, mut random) = (Pair::new().await, StdRng::seed_from_u64(seed));
        for turn in 0..25 {
            let (editor, mut name, mut action) = (random.random_range(0..2), None, "");
            let echoes = *pair.servers[editor].writes.borrow();
            for edit in 0..random.random_range(1..4) {
                let is_deleted = pair.servers[editor].name().is_some() && random.random_bool(0.2);
                (name, action) =
                    if is_deleted { (None, "DELETED") } else { (Some(format!("{turn}.{edit}")), "UPDATED") };
                pair.servers[editor].edit(name.as_deref());
                let fault =
                    [None, Some(Fault::LostRequest), Some(Fault::LostReply)][random.random_range(0..3)];
                pair.servers[1 - editor].next_fault.replace(fault);
                for from in [editor, 1 - editor].into_iter().take(random.random_range(1..=2)) {
                    let outcome = pair.copy(from, if from == editor { action } else { "UPDATED" }).await;
                    assert!(!matches!(outcome, Ok(Outcome::Refused(_))), "seed {seed}, turn {turn}");
                }
            }
            pair.servers[1 - editor].next_fault.take();
            for from in [editor, 1 - editor] {
                let outcome = pair.copy(from, action).await.unwrap();
                assert!(!matches!(outcome, Outcome::Refused(_)), "seed {seed}, turn {turn}");
            }
            assert_eq!(pair.names(), [name.clone(), name], "seed {seed}, turn {turn}");
            assert_eq!(*pair.servers[editor].writes.borrow(), echoes, "seed {seed}, turn {turn}");
        }
    }
}

#[tokio::test]
async fn an_edit_on_both_sides_touches_neither_until_one_may_overwrite() {
    let pair = Pair::new().await;
    pair.servers[0].edit(Some("above"));
    pair.servers[1].edit(Some("below"));
    for from in [0, 1] {
        assert!(
            matches!(pair.copy(from, "UPDATED").await, Ok(Outcome::Refused(why)) if why.starts_with("conflict"))
        );
    }
    assert_eq!(pair.names(), [Some("above".into()), Some("below".into())]);

    let pair = Pair { on_conflict: "overwrite", ..pair };
    assert!(matches!(pair.copy(1, "UPDATED").await, Ok(Outcome::Written)));
    assert_eq!(pair.names(), [Some("below".into()), Some("below".into())]);
}

#[tokio::test]
async fn a_record_that_is_absent_is_not_deleted_without_a_deletion() {
    let pair = Pair::new().await;
    pair.servers[0].edit(None);
    assert!(matches!(pair.copy(0, "UPDATED").await, Ok(Outcome::Missing)));
    assert_eq!(pair.names(), [None, Some("first".into())]);
}

#[tokio::test]
async fn a_record_that_was_never_copied_is_not_deleted_for_its_namesake() {
    for (own, action) in [(None, "DELETED"), (Some("ours"), "VOIDED")] {
        let pair = Pair::empty().await;
        pair.servers[0].edit(own);
        pair.servers[1].edit(Some("theirs"));
        assert!(
            matches!(pair.copy(0, action).await, Ok(Outcome::Refused(why)) if why.contains("never been copied"))
        );
        assert_eq!(pair.servers[1].name().as_deref(), Some("theirs"));
    }
    // Two servers that were seeded from one dump do have the same record.
    let pair = Pair::empty().await;
    pair.servers.iter().for_each(|server| server.edit(Some("same")));
    assert!(matches!(pair.copy(0, "VOIDED").await, Ok(Outcome::Written)));
}

#[tokio::test]
async fn a_late_withdrawal_or_restoration_undoes_nothing_newer() {
    // The late entry is that of event 2. `Ok` means that it is dropped, and `Err` that it is a conflict.
    for (late, newer, is_edited, expected) in [
        ("VOIDED", &["UNVOIDED", "UPDATED"][..], true, Ok(Some("edited"))),
        ("RETIRED", &["UNRETIRED"], false, Ok(Some("first"))),
        ("UNVOIDED", &["VOIDED"], false, Ok(None)),
        ("VOIDED", &["UPDATED"], true, Err(Some("edited"))),
    ] {
        let pair = Pair::new().await;
        if is_edited {
            pair.servers[0].edit(Some("edited"));
        }
        for (event, action) in (3..).zip(newer) {
            pair.copy_event(event, 0, action).await.unwrap();
        }
        let outcome = pair.copy_event(2, 0, late).await.unwrap();
        let name = pair.servers[1].name();
        let found =
            if matches!(outcome, Outcome::Refused(_)) { Err(name.as_deref()) } else { Ok(name.as_deref()) };
        assert_eq!(found, expected, "{late} after {newer:?}");
    }
    let pair = Pair::new().await;
    pair.copy_event(3, 0, "UPDATED").await.unwrap();
    assert!(matches!(pair.copy_event(2, 0, "VOIDED").await, Ok(Outcome::Written)));
}

#[test]
fn security_labels_count_as_content_but_not_against_the_hashes_of_the_first_format() {
    let with = |labels: serde_json::Value| {
        let json =
            json!({"resourceType": "Patient", "id": "p", "meta": {"versionId": "1", "security": labels}});
        Resource::parse(json.to_string().into(), "Patient", "p").unwrap()
    };
    let (plain, labelled) = (with(json!([])), with(json!([{"code": "R"}, {"code": "PSY"}])));
    assert!(
        plain.hash != labelled.hash && labelled.hash == with(json!([{"code": "PSY"}, {"code": "R"}])).hash
    );

    let stored =
        json!({"hashes": [plain.hash, plain.hash], "deleted_on": null, "is_deleted": false, "pending": null});
    let mut state: State = serde_json::from_value(stored).unwrap();
    assert_eq!(state.has_changed(1, Some(&labelled)), Some(false));
    state.settle(1, Some(plain.hash), Some(plain.hash), false);
    assert_eq!(state.has_changed(1, Some(&labelled)), Some(true));
}
