//! Erasure, marks and pruning.

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use reqwest::Method;

use crate::support::atom_client::ids;
use crate::support::site::uuids_and_actions;
use crate::support::*;

const NIL: &str = "00000000-0000-0000-0000-000000000000";
const READER: &str = "[readers.r]\nroute = 'main'";

fn erased(subject: &str) -> Row {
    Row::new("any").action("ERASED").subject(subject)
}

async fn scrubbed(site: &mut Site) {
    site.db.wait_for_rows_left(0).await;
    site.wait_for("/journal/pending_erasures", |pending| pending == 0).await;
}

on!(an_erased_row_removes_the_subject_and_keeps_atom_clients_working);
async fn an_erased_row_removes_the_subject_and_keeps_atom_clients_working(engine: Engine) {
    let route = format!(
        "feeds = 'feeds.json'\nfilters = ['puppet']\nsettings.puppet.tag = 'tag'\nexpose = ['note']\n{READER}"
    );
    let mut site = Site::on(engine, &route).await;
    let feed = json!({"kind": "*", "enabled": true, "title": "T", "linkTemplates": {"rest": "/{subject}/{uuid}"}, "feedWriter": "puppet"});
    site.write("feeds.json", json!({"feedConfigurations": [feed]}).to_string());
    site.start().await;
    let of = |subject, uuid| Row::new(uuid).subject(subject);
    let private = json!({"note": "SECRET-note", "content": "SECRET-content", "add-tag": "SECRET-tag"});
    let parked = [
        of("p1", "SECRET-parked").trick("error"),
        of("p1", "SECRET-row").raw("{"),
        of("p12", "other").raw("{"),
    ];
    let mentions = Row::new("mention").raw(r#"{"parent-uuid": "p1", "#);
    site.db
        .insert(
            [of("p12", "kept"), of("p1", "SECRET-uuid").with(private), mentions].into_iter().chain(parked),
        )
        .await;
    site.parked(4).await;
    let mut client = site.feed("patient");
    let before = client.entries(2).await;
    site.ok(&["mark", "set", "SECRET-uuid", "access"]);

    site.db
        .insert([
            Row { uuid: Some("SECRET-uuid".into()), ..erased("p1").raw("SECRET {") },
            of("p1", "new data"),
        ])
        .await;
    site.entries(4).await;
    let served = site.events("r", "").await;
    assert_eq!(uuids_and_actions(&served), ["kept CREATED", "p1 ERASED", "new data CREATED"]);
    assert_eq!([&served[1]["category"], &served[1]["subject"]], ["erasure", "p1"]);
    assert_eq!(site.feed("erasure").entries(1).await[0].content, "p1");
    assert_eq!(uuids(&site.parked(2).await), ["mention", "other"]);
    assert_eq!(client.entries(3).await[2].subject.as_deref(), Some("p1"));
    let hidden = site.feed("patient").entries(3).await;

    scrubbed(&mut site).await;
    site.assert_journal_lacks(&["SECRET".into()]);
    site.stop().await;
    site.start().await;
    assert_eq!(site.events("r", "").await, served);
    let now = site.feed("patient").entries(3).await;
    assert_eq!((&now, &now[0], ids(&now[..2])), (&hidden, &before[0], ids(&before)));
    assert_eq!((now[1].content.clone(), &now[1].subject), (format!(r#"{{"rest":"/{NIL}/{NIL}"}}"#), &None));
    assert_eq!(
        (now[1].title.as_str(), &now[1].terms[..]),
        ("T", &["Patient".to_owned(), "CREATED".to_owned()][..])
    );
}

#[tokio::test]
async fn a_tombstone_passes_filters_marks_pauses_and_broken_plugins() {
    let route = |name: &str, more: &str| {
        format!("[routes.{name}]\nsources = ['app']\n{more}\n[readers.{name}]\nroute = '{name}'\n")
    };
    let running = [
        route("broken", "filters = ['absent']"),
        route("paused", ""),
        route("strict", "filters = ['match']\nsettings.match.deny = [{}]"),
    ]
    .concat();
    let mut site = Site::running(&running).await;
    site.ok(&["pause", "paused"]);
    site.db.insert([Row::new("SECRET").subject("p"), Row::new("p"), Row::new("other")]).await;
    site.entries(3).await;
    site.ok(&["mark", "set", "p", "restriction"]);
    site.db.insert([Row::new("p").action("ERASED")]).await;

    assert_eq!(site.entries(4).await[3]["action"], "ERASED");
    for reader in ["broken", "paused", "strict"] {
        assert_eq!(uuids_and_actions(&site.events(reader, "").await), ["p ERASED"]);
    }
    site.ok(&["mark", "lift", "p", "restriction"]);
    site.ok(&["resume", "paused"]);
    site.reconfigure(&(running + &route("later", ""))).await;
    for (name, expected) in
        [("paused", ["p ERASED", "other CREATED"]), ("later", ["other CREATED", "p ERASED"])]
    {
        site.wait_for(&format!("/routes/{name}/lag"), |lag| lag == 0).await;
        assert_eq!(uuids_and_actions(&site.events(name, "").await), expected);
    }
}

#[tokio::test]
async fn what_a_route_is_working_on_when_the_erasure_comes_is_never_served() {
    let mut site =
        Site::running(&format!("filters = ['puppet']\n{READER}\n[sandbox]\ntimeout = '60s'")).await;
    let slow = Row::new("SECRET-1").subject("p").with(json!({"trick": "sleep:3000"}));
    site.db.insert([slow, Row::new("SECRET-2").subject("p").trick("error"), Row::new("other")]).await;
    site.db.wait_for_rows_left(0).await;
    site.db.insert([erased("p")]).await;
    assert_eq!(uuids_and_actions(&site.entries(2).await), ["p ERASED", "other CREATED"]);
    scrubbed(&mut site).await;
    site.assert_journal_lacks(&["SECRET".into()]);
}

#[tokio::test]
async fn a_plugin_cannot_forge_a_tombstone() {
    let mut site = Site::running("").await;
    site.db.insert([Row::new("p").kind("Erasure")]).await;
    assert_has(&site.parked(1).await[0]["error"], &["for tombstones alone"]);
}

#[tokio::test]
async fn marks_survive_a_restart_and_hold_for_atom_readers_and_sinks() {
    let mut site = Site::running(READER).await;
    site.ok(&["pause", "archive"]);
    site.db
        .insert([Row::new("a").subject("p/1 é"), Row::new("b").subject("q"), Row::new("c").subject("q")])
        .await;
    let mut client = site.feed("patient");
    let whole = client.entries(3).await;
    for (id, mark) in [("p/1 é", "access"), ("p/1 é", "objection"), ("p/1 é", "objection")] {
        site.ok(&["mark", "set", id, mark]);
    }
    assert_eq!(site.admin(Method::PUT, "/admin/marks/b/access").send().await.unwrap().status(), 204);
    assert_eq!(site.admin(Method::PUT, "/admin/marks/b/other").send().await.unwrap().status(), 400);
    site.ok(&["mark", "lift", "p/1 é", "access"]);
    site.kill();
    site.start().await;

    let listed: Value = serde_json::from_str(&site.ok(&["mark", "list", "--json"])).unwrap();
    assert_eq!(each(listed["marks"].as_array().unwrap(), "mark"), ["access", "objection"]);
    assert_eq!(site.get("/admin/marks?limit=1").await["next"], "b");
    site.ok(&["resume", "archive"]);
    assert_eq!([uuids(&site.entries(1).await), uuids(&site.events("r", "").await)], [["c"], ["c"]]);
    let subjects: Vec<_> =
        site.feed("patient").entries(3).await.into_iter().map(|entry| entry.subject).collect();
    assert_eq!(subjects, [None, None, Some("q".into())]);

    site.ok(&["mark", "lift", "p/1 é", "objection"]);
    site.ok(&["mark", "lift", "b", "access"]);
    assert_eq!(uuids(&site.events("r", "").await), ["a", "b", "c"]);
    assert_eq!(site.feed("patient").entries(3).await, whole);
}

#[tokio::test]
async fn old_events_are_pruned_once_every_route_has_passed_them() {
    let mut site = Site::new("").await;
    site.top = "[journal]\nevent_retention = '1ms'".into();
    site.configure("[routes.slow]\nsources = ['app']\nfilters = ['absent']");
    site.db.insert([Row::new("old")]).await;
    site.start().await;
    site.wait_for("/journal/events_held_by", |held| *held == json!(["route:slow"])).await;
    site.reconfigure("").await;
    site.wait_for("/journal/events_held_by", |held| *held == json!([])).await;

    site.reconfigure("[routes.slow]\nsources = ['app']\n[readers.r]\nroute = 'slow'").await;
    site.db.insert([Row::new("new")]).await;
    assert_eq!(uuids(&site.events("r", "?wait=60").await), ["new"]);
    assert_eq!(site.feed("patient").entries(2).await.len(), 2);
}

#[tokio::test]
async fn pruning_reuses_a_sqlite_journals_space_and_leaves_the_page_that_a_client_rests_on() {
    let mut site = Site::new("").await;
    site.top = "[journal]\nevent_retention = '1ms'\nentry_retention = '1ms'".into();
    site.configure("expose = ['a']");
    let mut sizes = Vec::new();
    for round in 1..=5 {
        site.db
            .insert(
                (0..2000).map(|_| Row::new("u").with(json!({"a": hex::encode(rand::random::<[u8; 250]>())}))),
            )
            .await;
        site.start().await;
        site.wait_for("/sinks/archive/cursor", |cursor| cursor == round * 2000).await;
        eventually("all but the last page to go", async || {
            let reply = site
                .admin(Method::GET, &format!("/main/ws/atomfeed/patient/{}", round * 20 - 1))
                .send()
                .await
                .unwrap();
            (reply.status() == 404).then_some(()).ok_or_else(String::new)
        })
        .await;
        assert_eq!(site.feed("patient").entries(100).await.len(), 100);
        site.stop().await;
        sizes.push(site.path("feedweir.db").metadata().unwrap().len());
    }
    assert!(sizes[4] < sizes[0] * 2, "{sizes:?}");
}

struct Published {
    uuid: String,
    subject: String,
    is_tombstone: bool,
    is_erased: bool,
}

#[tokio::test]
async fn publish_read_ack_mark_lift_erase_and_prune_agree_with_a_model() {
    const MARKS: [&str; 3] = ["restriction", "objection", "access"];
    let mut site = Site::new("").await;
    site.top = "[journal]\nevent_retention = '1ms'\nentry_retention = '1ms'".into();
    site.configure(&format!("atom.page_size = 3\n{READER}"));
    site.start().await;
    let mut random = StdRng::seed_from_u64(4);
    let (mut log, mut marks, mut cursor) = (Vec::<Published>::new(), Vec::<(String, &str)>::new(), 0);
    for step in 0..400 {
        let subject = format!("s{}", random.random_range(0..5));
        let is_hidden = |entry: &Published| {
            !entry.is_tombstone
                && (entry.is_erased || marks.iter().any(|(id, _)| *id == entry.subject || *id == entry.uuid))
        };
        match random.random_range(0..20) {
            0..8 => {
                let uuid = format!("resource-{step}.");
                site.db.insert([Row::new(&uuid).subject(&subject)]).await;
                if !marks.iter().any(|(id, mark)| *id == subject && *mark != "access") {
                    log.push(Published { uuid, subject, is_tombstone: false, is_erased: false });
                }
            }
            8 => {
                site.db.insert([erased(&subject)]).await;
                log.iter_mut()
                    .filter(|entry| entry.subject == subject)
                    .for_each(|entry| entry.is_erased = true);
                log.push(Published { uuid: subject.clone(), subject, is_tombstone: true, is_erased: false });
            }
            9..11 => {
                let resource = log
                    .last()
                    .filter(|last| !last.is_erased && random.random_bool(0.3))
                    .map(|last| last.uuid.clone());
                let mark = (resource.unwrap_or(subject), MARKS[random.random_range(0..3)]);
                site.admin(Method::PUT, &format!("/admin/marks/{}/{}", mark.0, mark.1)).send().await.unwrap();
                marks.push(mark);
            }
            11..14 if !marks.is_empty() => {
                let lifted = marks[random.random_range(0..marks.len())].clone();
                site.admin(Method::DELETE, &format!("/admin/marks/{}/{}", lifted.0, lifted.1))
                    .send()
                    .await
                    .unwrap();
                marks.retain(|mark| *mark != lifted);
            }
            14..16 => {
                let last = (cursor + random.random_range(0..10_usize)).saturating_sub(1);
                let is_in_range = (cursor..=log.len()).contains(&last);
                assert_eq!(
                    site.ack("r", "", &json!(last)).await,
                    if is_in_range { 204 } else { 409 },
                    "step {step}"
                );
                cursor = if is_in_range { last } else { cursor };
            }
            16 if random.random_bool(0.2) => {
                site.kill();
                site.start().await;
            }
            _ => {
                let limit = random.random_range(1..8);
                let expected: Vec<&str> = log[cursor..]
                    .iter()
                    .filter(|entry| !is_hidden(entry))
                    .take(limit)
                    .map(|entry| &*entry.uuid)
                    .collect();
                assert_eq!(
                    uuids(&site.events("r", &format!("?limit={limit}")).await),
                    expected,
                    "step {step}"
                );

                // Pruning may take whole pages that the reader has passed, and no others.
                let feed: Vec<(usize, &Published)> =
                    log.iter().enumerate().filter(|(_, entry)| !entry.is_tombstone).collect();
                for (page, number) in
                    feed.chunks(3).zip(1..).skip_while(|(page, _)| page[page.len() - 1].0 < cursor).take(2)
                {
                    let served = site
                        .feed("")
                        .page(&site.url(&format!("/main/ws/atomfeed/patient/{number}")))
                        .await
                        .unwrap();
                    let expected =
                        page.iter().map(|(_, entry)| (!is_hidden(entry)).then(|| entry.subject.clone()));
                    assert_eq!(
                        Vec::from_iter(served.entries.into_iter().map(|entry| entry.subject)),
                        Vec::from_iter(expected),
                        "step {step}"
                    );
                }
            }
        }
        site.db.wait_for_rows_left(0).await;
        site.wait_for("/routes/main/entries", |entries| entries == log.len()).await;
    }
    scrubbed(&mut site).await;
    site.assert_journal_lacks(
        &log.iter()
            .filter(|entry| entry.is_erased && !entry.is_tombstone)
            .map(|entry| entry.uuid.clone())
            .collect::<Vec<_>>(),
    );
    assert_eq!(site.admin(Method::GET, "/main/ws/atomfeed/patient/1").send().await.unwrap().status(), 404);
}
