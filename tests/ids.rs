//! What an erasure or a mark reaches: a UUID everywhere and in either case, any other id only where it is meant.

use crate::support::ferroehr::{Cdr, composition, id};
use crate::support::receiver::{Receiver, status};
use crate::support::site::uuids_and_actions;
use crate::support::*;

const UUID: &str = "9a2e1f4c-8c3a-7d2e-9b1a-3c5d7e9f1a2b";

/// Returns a site whose route `both` also takes the source `lab`, and that source's database.
async fn with_two_sources() -> (Site, Database) {
    let mut site = Site::new(
        "filters = ['puppet']\n[sources.lab]\ntype = 'sql'\nurl = 'sqlite://lab.db'
         [routes.both]\nsources = ['app', 'lab']\n[readers.r]\nroute = 'both'",
    )
    .await;
    site.ok(&["outbox", "install", "lab"]);
    let lab = Database::connect(Engine::Sqlite, &format!("sqlite://{}", site.path("lab.db").display())).await;
    site.start().await;
    (site, lab)
}

async fn served(site: &Site) -> Vec<String> {
    let mut kinds = each(&site.events("r", "").await, "kind");
    kinds.sort();
    kinds
}

fn of(kind: &str, uuid: &str, subject: &str) -> Row {
    Row::new(uuid).kind(kind).subject(subject)
}

#[tokio::test]
async fn erasing_7_takes_patient_7_of_that_source_and_no_one_elses_data() {
    let (mut site, mut lab) = with_two_sources().await;
    let bed = of("Bed", "b", "12").raw(r#"{"note": "bed 7", "#);
    let failing = |row: Row| row.trick("error");
    site.db
        .insert([
            of("Patient", "7", "7"),
            of("Obs", "7", "12"),
            of("Visit", "SECRET", "7"),
            Row::new("7").kind("Own"),
            bed,
        ])
        .await;
    site.db.insert([failing(of("Theirs", "7", "12")), failing(of("Hers", "SECRET", "7"))]).await;
    lab.insert([of("Sample", "1", "7"), of("Broken", "2", "7").raw("{")]).await;
    site.parked(4).await;
    site.routed("both", 9).await;

    site.db.insert([Row::new("7").kind("Tombstone").action("ERASED")]).await;
    site.wait_for_log("the erasure at event 10 touched 7 kept entries of 1 subject").await;
    site.wait_for("/journal/pending_erasures", |pending| pending == 0).await;
    site.assert_journal_lacks(&["SECRET".into()]);
    site.kill();
    site.start().await;
    assert_eq!(served(&site).await, ["Obs", "Sample", "Theirs", "Tombstone"]);
    let mut parked = each(&site.parked(3).await, "kind");
    parked.sort();
    assert_eq!(parked, ["Bed", "Broken", "Theirs"]);
}

#[tokio::test]
async fn erasing_someone_elses_observation_7_leaves_the_mark_on_patient_7() {
    let mut site = Site::running("").await;
    site.db.insert([of("Obs", "7", "12")]).await;
    site.entries(1).await;
    site.ok(&["mark", "set", "7", "restriction"]);
    site.db.insert([Row::new("12").action("ERASED"), Row::new("nobody").action("ERASED")]).await;
    assert_has(
        site.wait_for("/journal/warning", Value::is_string).await,
        &["event 3", "no kept entry has that id"],
    );
    site.wait_for("/journal/pending_erasures", |pending| pending == 0).await;
    assert_has(site.ok(&["status"]), &["check its spelling"]);
    assert_eq!(site.get("/admin/marks").await["marks"][0]["id"], "7");
}

#[tokio::test]
async fn a_uuid_is_the_same_in_either_case_and_in_every_source() {
    let ((mut site, mut lab), capitals) = (with_two_sources().await, UUID.to_uppercase());
    let mentions = Row::new("SECRET-mention").raw(&format!(r#"{{"link": "/patient/{capitals}", "#));
    site.db.insert([of("Lower", "SECRET-1", UUID), mentions, Row::new("other").kind("Other")]).await;
    lab.insert([of("Upper", "SECRET-2", &capitals)]).await;
    site.routed("both", 4).await;
    site.entries(2).await;

    assert_has(site.ok(&["mark", "set", &capitals, "access"]), &["3 kept entries of 1 subject"]);
    assert_eq!(served(&site).await, ["Other"]);
    assert_eq!(site.json(&["explain", &capitals])["events"].as_array().unwrap().len(), 2);
    site.ok(&["mark", "lift", UUID, "access"]);
    assert_eq!(served(&site).await, ["Lower", "Other", "Upper"]);
    assert_eq!(site.get("/admin/marks").await["marks"], json!([]));
    assert_eq!(site.json(&["preview", "both", "--filters", "", "--id", &capitals])["events"], 2);

    lab.insert([Row::new(&capitals).kind("Tombstone").action("ERASED")]).await;
    site.wait_for_log("scrubbed 1 erased id").await;
    assert_eq!(served(&site).await, ["Other", "Tombstone"]);
    site.assert_journal_lacks(&["SECRET".into()]);
}

#[tokio::test]
async fn a_mark_says_what_it_touches_and_can_be_narrowed() {
    let (mut site, mut lab) = with_two_sources().await;
    site.db.insert([of("Patient", "7", "7"), of("Obs", "7", "12")]).await;
    lab.insert([of("Sample", "1", "7")]).await;
    site.routed("both", 3).await;
    site.entries(2).await;
    let mark = |verb: &str, words: &str| {
        site.cli(&[&["mark", verb], &Vec::from_iter(words.split(' '))[..]].concat())
    };
    for (words, said, warning, left) in [
        ("7 access", "5 kept entries of 3 subjects", "more than one subject", &[][..]),
        ("7 access --subject", "3 kept entries of 2 subjects", "more than one subject", &["Obs"]),
        ("--source app --subject 7 access", "2 kept entries of 1 subject", "", &["Obs", "Sample"]),
        ("7 access --subject 12", "2 kept entries of 1 subject", "", &["Patient", "Sample"]),
        ("7 access --source lab", "1 kept entry of 1 subject", "", &["Obs", "Patient"]),
        ("77 access", "0 kept entries", "no kept entry", &["Obs", "Patient", "Sample"]),
    ] {
        let ran = mark("set", words);
        assert!(
            ran.out.contains(said) && ran.err.contains(warning) && ran.err.is_empty() == warning.is_empty(),
            "{words}: {}{}",
            ran.out,
            ran.err
        );
        assert_eq!(served(&site).await, left, "{words}");
        assert_eq!(mark("lift", words).code, 0);
    }
    assert_has(mark("set", "7 access --source lba").err, &["did you mean \"lab\""]);

    mark("set", "7 access --source lab");
    mark("set", "7 access --subject 12");
    assert_has(mark("lift", "7 access").err, &["nothing was lifted", "in source \"lab\"", "of subject 12"]);
    mark("lift", "7 access --subject 12");
    site.kill();
    site.start().await;
    assert_eq!(served(&site).await, ["Obs", "Patient"]);
    site.ok(&["mark", "lift", "7", "access"]);
    assert_eq!(served(&site).await.len(), 3);
}

#[tokio::test]
async fn a_mark_hides_parked_items_and_a_restriction_keeps_out_unreadable_rows_and_answers() {
    let lookup = "[sources.app.lookups.home]\nkey = 'subject'\nremember = true\nquery = 'select id, village from home where id in (:keys)'";
    let mut site = Site::new(&format!("filters = ['puppet']\n{lookup}")).await;
    site.db
        .run("create table home (id text, village text); insert into home values ('q', 'SECRET-village')")
        .await;
    site.start().await;
    site.db
        .insert([
            of("Obs", "a", "p").trick("error:private"),
            of("Obs", "b", "p").raw("{private"),
            Row::new("c").raw(&format!("{{private {UUID}")),
        ])
        .await;
    site.parked(3).await;
    for id in ["p", UUID] {
        site.ok(&["mark", "set", id, "access"]);
    }
    for id in ["1", "2", "3"] {
        let console =
            site.admin(reqwest::Method::GET, &format!("/admin/parked.html?id={id}")).send().await.unwrap();
        let shown = [
            site.ok(&["parked", "show", id]),
            console.text().await.unwrap(),
            site.ok(&["parked", "list"]),
            site.ok(&["explain", "p"]),
        ];
        assert!(
            shown[0].contains("\"withheld\": true") && !shown.concat().contains("private"),
            "{}",
            shown[0]
        );
    }
    site.ok(&["mark", "lift", "p", "access"]);
    assert_has(site.ok(&["parked", "show", "1"]), &["private"]);

    site.ok(&["mark", "set", "q", "restriction"]);
    site.db
        .insert([of("Obs", "SECRET-1", "q").raw("{SECRET"), of("Obs", "SECRET-2", "q"), Row::new("last")])
        .await;
    site.entries(1).await;
    assert_eq!(site.get("/admin/status").await["sources"]["app"]["unrecorded"], 2);
    site.assert_journal_lacks(&["SECRET".into()]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn an_envelope_that_is_refused_while_its_ehr_is_erased_is_not_parked() {
    let receiver = Receiver::start().await;
    let ((arrived, has_arrived), (release, is_released)) =
        (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    receiver.answer(move |body| {
        if body.contains("\"erase\"") {
            return status(204);
        }
        let _ = (arrived.send(()), tokio::task::block_in_place(|| is_released.recv()));
        status(409)
    });
    let sink = format!(
        "[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nformat = 'ferroehr'\nurl = '{}'",
        receiver.url
    );
    let (cdr, site) = Cdr::running(&sink).await;
    // The EHR's id is not the first of the envelope's.
    cdr.lock().commit(Some(9), [composition(1)]);
    has_arrived.recv().unwrap();
    cdr.lock().erase_ehr(9);
    site.wait_for("/routes/main/entries", |entries| entries == 2).await;
    drop(release);
    site.delivered("hook", 2).await;
    site.parked(0).await;
    assert!(!site.get("/admin/parked").await.to_string().contains(&id(1)));
}

/// The fixture's entries do not name their source, and `main` is known to be that of `app` only by its tombstone.
#[tokio::test]
async fn an_entry_of_the_first_releases_sqlite_journal_is_erased_by_its_routes_source_alone() {
    let lab = "[sources.lab]\ntype = 'sql'\nurl = 'sqlite://lab.db'\n[routes.lab]\nsources = ['lab']\n[readers.old]\nroute = 'main'";
    let mut site = Site::new(lab).await;
    site.ok(&["outbox", "install", "lab"]);
    site.write("feedweir.db", include_bytes!("fixtures/first-release/feedweir.db"));
    site.ok(&["journal", "copy", "sqlite://before-upgrade.db"]);
    site.start().await;
    let before = site.events("old", "").await;
    let owner = before[0]["subject"].as_str().or(before[0]["uuid"].as_str()).unwrap();
    let mut lab =
        Database::connect(Engine::Sqlite, &format!("sqlite://{}", site.path("lab.db").display())).await;
    lab.insert([Row::new(owner).action("ERASED")]).await;
    site.wait_for_log("scrubbed 1 erased id").await;
    assert_eq!(site.events("old", "").await, before);
    site.db.insert([Row::new(owner).action("ERASED")]).await;
    site.wait_for("/routes/main/entries", |entries| entries == 4).await;
    assert!(!uuids_and_actions(&site.events("old", "").await).contains(&uuids_and_actions(&before)[0]));
}

#[tokio::test]
async fn an_erasure_drops_no_mark_that_may_be_someone_elses() {
    let (mut site, _lab) = with_two_sources().await;
    site.db
        .insert([
            of("Obs", "A7", "12"),
            of("Mother", UUID, UUID),
            of("Touched", UUID, "12"),
            of("Obs", "own", "12"),
        ])
        .await;
    site.routed("both", 4).await;
    site.ok(&["mark", "set", "A7", "restriction", "--source", "lab", "--subject"]);
    for id in [UUID, "own"] {
        site.ok(&["mark", "set", id, "restriction"]);
    }
    site.db.insert([Row::new("12").action("ERASED")]).await;
    site.wait_for_log("scrubbed 1 erased id").await;
    assert_eq!(each(site.get("/admin/marks").await["marks"].as_array().unwrap(), "id"), [UUID, "A7"]);

    let ran = site.cli(&["mark", "lift", &UUID.to_uppercase(), "access"]);
    assert!(
        ran.out.contains("Nothing was lifted") && ran.err.contains("still marked: restriction"),
        "{}",
        ran.out
    );
}
