//! The preset `openmrs-all`: each site gets exactly its own, as patients and records come, move and go.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::network::*;
use crate::support::openmrs::{address, observe, register};
use crate::support::*;

type News = BTreeMap<String, Vec<String>>;

/// Each route that has heard anything comes with its entries, which commas part.
#[track_caller]
fn assert_news(news: News, expected: &[(&str, &str)]) {
    let news = Vec::from_iter(news.into_iter().map(|(route, entries)| (route, entries.join(", "))));
    assert_eq!(
        news,
        Vec::from_iter(expected.iter().map(|(route, entries)| (route.to_string(), entries.to_string())))
    );
}

/// With the sites `ahero` and `bondo`, which have had their history.
async fn two_sites(engine: Engine, before: &str) -> Network {
    let mut network = Network::new(engine, before).await;
    network.add("ahero", "catchment.locations=ahero ");
    network.add("bondo", "catchment.locations=['l5']");
    network.news().await;
    network
}

on!(a_new_site_gets_its_history_and_no_other_route_hears_of_it);
async fn a_new_site_gets_its_history_and_no_other_route_hears_of_it(engine: Engine) {
    let before = [
        registered(1, 3),
        registered(2, 5),
        seen(1, 2, "4"),
        register(3, Some(" Siaya ")),
        register(4, None),
    ];
    let mut network = Network::new(
        engine,
        &(before.concat() + "insert into encounter_type values (1, 't1', 'Vitals', false);"),
    )
    .await;
    let metadata = "l1 CREATED, l2 CREATED, l3 CREATED, l4 CREATED, l5 CREATED, t1 CREATED";
    network.add("ahero", "catchment.locations=['Ahero']");
    assert_news(network.news().await, &[("ahero", &format!("{metadata}, p1 CREATED p1, i1 CREATED p1"))]);

    // What was kept of the live events is not given a second time.
    assert_news(network.change(&observe(1, 2)).await, &[("main", "o1 CREATED p2")]);
    network.add("kisumu", "catchment.locations=['l1']");
    network.add("siaya", "catchment.pattern=KE%siaya%*%*%*");
    let of_both = "p1 CREATED p1, p2 CREATED p2, i1 CREATED p1, i2 CREATED p2, e1 CREATED p2, o1 CREATED p2";
    let expected = [
        ("kisumu", format!("{metadata}, {of_both}")),
        ("siaya", format!("{metadata}, p3 CREATED p3, a3 CREATED p3")),
    ];
    assert_news(network.news().await, &expected.each_ref().map(|(site, entries)| (*site, entries.as_str())));

    let parent = &network.parent;
    parent.ok(&["backfill", "app", "--route", "ahero", "--kind", "Patient"]);
    assert_has(parent.fails(&["backfill", "app", "--route", "ahera"]), &["did you mean \"ahero\""]);
    assert_eq!(parent.get("/admin/status").await["routes"]["main"]["dropped"], 0);
    assert_eq!(parent.json(&["explain", "p1"])["events"][0]["routes"].as_array().unwrap().len(), 1);
    let unplaced = parent.json(&["site", "list", "--unplaced"]);
    assert_eq!(
        unplaced["unplaced"],
        json!([{"source": "app", "subject": "p4", "why": "no address; not registered or seen at any location"}])
    );
    assert_news(network.news().await, &[("ahero", "p1 CREATED p1")]);
    network.parent.ok(&["site", "retire", "kisumu"]);
    assert_has(
        network.parent.ok(&["site", "list", "--unplaced"]),
        &["p2", "no site has the locations Bondo", "Of 4 patients, 2 belong"],
    );
}

on!(only_the_site_that_gains_or_loses_a_patient_hears_of_it);
async fn only_the_site_that_gains_or_loses_a_patient_hears_of_it(engine: Engine) {
    let part = "insert into encounter_provider values (1, 'ep1', 1, false);";
    let mut network =
        two_sites(engine, &[&registered(1, 2), &seen(1, 1, "3"), part, &observe(1, 1)].concat()).await;
    let history = "p1 CREATED p1, i1 CREATED p1, e1 CREATED p1, e2 CREATED p1, o1 CREATED p1, ep1 CREATED p1";
    let news = network.change(&seen(2, 1, "5")).await;
    assert_news(
        news,
        &[
            ("ahero", "e2 CREATED p1"),
            ("bondo", &format!("e2 CREATED p1, {history}")),
            ("main", "e2 CREATED p1"),
        ],
    );

    network.parent.kill();
    network.parent.start().await;
    let news = network.change("update encounter set voided = true where encounter_id = 2").await;
    let voided = "e2 UPDATED p1, e2 VOIDED p1";
    assert_news(news, &[("ahero", voided), ("bondo", "e2 VOIDED p1, p1 UPDATED p1"), ("main", voided)]);
    assert_news(
        network.change(&address(1, "Siaya")).await,
        &[("ahero", "a1 CREATED p1"), ("main", "a1 CREATED p1")],
    );

    let news = network.change("update location set parent_location = 5 where location_id = 3").await;
    assert_eq!([&news["ahero"], &news["main"]], [&["l3 UPDATED"]; 2]);
    assert_eq!(news["bondo"][..3], ["l3 UPDATED", "p1 CREATED p1", "a1 CREATED p1"]);
    network.parent.parked(0).await;
}

on!(the_site_that_loses_a_record_is_told_and_learns_nothing_of_the_other_patient);
async fn the_site_that_loses_a_record_is_told_and_learns_nothing_of_the_other_patient(engine: Engine) {
    let records = "insert into encounter_provider values (1, 'ep1', 1, false);
        insert into orders (order_id, uuid, patient_id) values (1, 'd1', 1); insert into drug_order values (1, 5);";
    let before = [
        &registered(1, 2),
        &registered(2, 5),
        &registered(3, 3),
        &seen(1, 1, "null"),
        records,
        &observe(1, 1),
    ];
    let mut network = two_sites(engine, &before.concat()).await;
    let news = network.change("update encounter set patient_id = 2").await;
    assert_news(
        news,
        &[("ahero", "e1 DELETED p1"), ("bondo", "e1 UPDATED p2, ep1 CREATED p2"), ("main", "e1 UPDATED p2")],
    );
    // Between two of its own patients, a site loses nothing.
    assert_news(
        network.change("update obs set person_id = 3").await,
        &[("ahero", "o1 UPDATED p3"), ("main", "o1 UPDATED p3")],
    );

    let merge =
        "update orders set patient_id = 2; update patient_identifier set voided = true where patient_id = 1;
        update person set voided = true where person_id = 1";
    let news = network.change(merge).await;
    assert_eq!(
        news["ahero"],
        ["d1 DELETED p1", "i1 UPDATED p1", "i1 VOIDED p1", "p1 UPDATED p1", "p1 VOIDED p1"]
    );
    assert_eq!(news["bondo"], ["d1 UPDATED p2"]);
    network.parent.parked(0).await;
}

on!(a_relationship_goes_once_to_each_site_of_its_two_people);
async fn a_relationship_goes_once_to_each_site_of_its_two_people(engine: Engine) {
    let mut network =
        two_sites(engine, &[registered(1, 2), registered(2, 5), registered(3, 2)].concat()).await;
    let news = network.change("insert into relationship values (1, 'r1', 1, 2, false)").await;
    assert_news(news, &[("ahero", "r1 CREATED p1"), ("bondo", "r1 CREATED p2"), ("main", "r1 CREATED p1")]);
    network.parent.ok(&["backfill", "app", "--kind", "Relationship"]);
    assert_news(
        network.news().await,
        &[("ahero", "r1 CREATED p1"), ("bondo", "r1 CREATED p2"), ("main", "r1 CREATED p1")],
    );
    let news = network.change("update relationship set person_b = 3").await;
    assert_news(news, &[("ahero", "r1 UPDATED p1"), ("bondo", "r1 DELETED p2"), ("main", "r1 UPDATED p1")]);
    let news = network.change(&seen(1, 3, "5")).await;
    assert!(
        news["bondo"].contains(&"r1 CREATED p3".into()) && !news["bondo"].concat().contains("p1"),
        "{news:?}"
    );
}

#[tokio::test]
async fn an_erasure_reaches_what_another_patients_events_hold_of_the_subject() {
    let before = [registered(1, 2), registered(2, 5), address(2, "Faraway"), seen(1, 1, "null")].concat();
    let mut network = Network::new(Engine::Sqlite, &before).await;
    network.change("update encounter set patient_id = 2").await;
    let parent = &mut network.parent;
    assert!(parent.find_in_journal(&["Faraway".into()]).is_some());
    parent.db.insert([Row::new("p2").action("ERASED")]).await;
    parent.wait_for_log("scrubbed 1 erased id").await;
    parent.assert_journal_lacks(&["Faraway".into()]);
}

#[tokio::test]
async fn a_location_that_is_unknown_or_not_one_is_refused() {
    let twin = "insert into location (location_id, uuid, name) values (6, 'l6', 'bondo'), (7, 'l7', '2024');";
    let mut network = Network::new(Engine::Sqlite, twin).await;
    let add = |site: &Site, setting: &str| {
        site.fails(&["site", "add", "a", "--template", "clinic", "--set", setting])
    };
    assert_has(
        add(&network.parent, "catchment.locations=Aheru"),
        &["no location \"Aheru\"", "did you mean \"Ahero\""],
    );
    assert_has(add(&network.parent, "catchment.locations=Bondo"), &["2 locations have the name", "l5", "l6"]);
    assert_has(add(&network.parent, "catchment.pattern=KE%Kisumu%*%*"), &["has 4 parts"]);
    assert!(!network.parent.path("sites").exists());
    network.add("numbered", "catchment.locations=2024");
    network.add("ward", "catchment.locations=Ward | A");
    network.change("update location set name = 'Ward B' where location_id = 3").await;
    let parent = &mut network.parent;
    assert_has(
        parent.cli(&["check", "--connect"]).err,
        &["route \"ward\": there is no location \"Ward | A\""],
    );
    parent.wait_for("/routes/ward/needs_admin", |needs| needs == true).await;
    assert_has(parent.fails(&["status", "--check"]), &["route ward: there is no location"]);
    parent.stop().await;
    parent.source = parent.source.replace("-all", "");
    parent.with_sites("");
    assert_has(add(parent, "catchment.locations=Ahero"), &["need preset = \"openmrs-all\""]);
}

/// Each site keeps a copy as a child would. It must hold all of its patients' records, and is never told
/// of a patient who is not its own before or after the step.
#[tokio::test]
async fn each_site_has_exactly_its_own_after_random_changes() {
    const PATIENTS: usize = 4;
    const SITES: [(&str, &str); 2] = [("ahero", "2, 3"), ("bondo", "5")];
    let mut network =
        two_sites(Engine::Sqlite, &String::from_iter((1..=PATIENTS).map(|number| register(number, None))))
            .await;
    let (mut random, mut copies) = (StdRng::seed_from_u64(7), [BTreeSet::new(), BTreeSet::new()]);
    let mut own_before = [BTreeSet::new(), BTreeSet::new()];
    for step in 1..repeats(40, 400) {
        let (patient, location, earlier) =
            (random.random_range(1..=PATIENTS), random.random_range(1..=5), random.random_range(0..step));
        let pick = |table: &str| {
            format!("{table}_id = (select max({table}_id) from {table} where {table}_id <= {earlier})")
        };
        let sql = match random.random_range(0..7) {
            0 | 1 => seen(step, patient, &location.to_string()),
            2 => observe(step, patient),
            3 => format!("update encounter set patient_id = {patient} where {}", pick("encounter")),
            4 => format!("update obs set person_id = {patient} where {}", pick("obs")),
            5 => format!("update encounter set location_id = {location} where {}", pick("encounter")),
            _ => format!("delete from encounter where patient_id = {patient}"),
        };
        let news = network.change(&sql).await;
        let db = &mut network.parent.db;
        for (((site, locations), copy), own_before) in SITES.iter().zip(&mut copies).zip(&mut own_before) {
            let own = format!("select patient_id from encounter where location_id in ({locations})");
            let own_now =
                BTreeSet::from_iter(db.texts(&format!("select 'p' || patient_id from ({own})")).await);
            for entry in news.get(*site).into_iter().flatten() {
                let [uuid, action, subject] = Vec::from_iter(entry.split(' '))[..] else { panic!("{entry}") };
                assert!(
                    own_now.contains(subject) || own_before.contains(subject),
                    "{site} got {entry} after {sql}"
                );
                if action == "DELETED" {
                    copy.remove(uuid)
                } else {
                    copy.insert(uuid.to_owned())
                };
            }
            let records = format!(
                "select uuid from encounter where patient_id in ({own}) union select uuid from obs where person_id in ({own})
                 union select uuid from person where person_id in ({own})"
            );
            let lacking =
                Vec::from_iter(db.texts(&records).await.into_iter().filter(|uuid| !copy.contains(uuid)));
            assert!(lacking.is_empty(), "{site} lacks {lacking:?} after {sql}");
            *own_before = own_now;
        }
    }
    assert!(copies.iter().all(|copy| copy.len() > PATIENTS));
}
