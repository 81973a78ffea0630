//! `erasures = "own"`: a clinic hears only of its own patients' erasures, and still learns what to delete.

use std::collections::BTreeSet;

use crate::support::network::*;
use crate::support::openmrs::observe;
use crate::support::*;

const ROUTES: &str = "[routes.one]\nsources = ['app']\nerasures = 'own'\natom.page_size = 1\nfilters = ['match']\n\
    feeds = 'feeds.json'\nexpose = ['*']\nsettings.match.allow = [{ ward = '1' }]\n\
    [routes.two]\nsources = ['app']\nerasures = 'own'\nfilters = ['match']\nsettings.match.allow = [{ ward = '2' }]\n\
    [readers.one]\nroute = 'one'\n";

async fn wards(more: &str) -> Site {
    let mut site = Site::new(&format!("{ROUTES}{more}")).await;
    site.top = "on_missing = 'hold'".into();
    site.configure(&format!("{ROUTES}{more}"));
    let feed = json!({"kind": "*", "enabled": true, "linkTemplates": {"rest": "/{subject}/{uuid}"}});
    site.write("feeds.json", json!({"feedConfigurations": [feed]}).to_string());
    site.start().await;
    site
}

fn of_ward(uuid: &str, subject: &str, ward: u8) -> Row {
    Row::new(uuid).subject(subject).with(json!({"ward": ward.to_string(), "note": "a secret note"}))
}

async fn tombstones(site: &Site, route: &str) -> Vec<String> {
    let mut client =
        AtomClient::new(site.url(&format!("/{route}/ws/atomfeed/erasure/recent")), site::ADMIN_TOKEN);
    client.poll().await.unwrap();
    client.read.into_iter().map(|entry| entry.content).collect()
}

#[tokio::test]
async fn a_tombstone_goes_where_its_subject_was_published_even_if_that_is_pruned() {
    let mut site = wards("[journal]\nentry_retention = '1s'").await;
    site.db
        .insert([
            of_ward("o1", "ann", 1),
            of_ward("ann", "ben", 2),
            of_ward("o3", "cy", 1),
            of_ward("o4", "dee", 1),
        ])
        .await;
    site.routed("one", 4).await;
    site.routed("two", 4).await;
    site.ok(&["seek", "reader:one", "3"]);
    eventually("pruning", async || {
        (site.json(&["erase", "ann", "--status"])["entries"] == 1).then_some(()).ok_or_else(String::new)
    })
    .await;
    assert_eq!(site.json(&["erase", "ann", "--status"])["routes"], json!(["main", "one"]));
    site.db.insert([Row::new("ann").action("ERASED"), Row::new("stranger").action("ERASED")]).await;
    site.routed("two", 6).await;
    site.ok(&["erase", "ben", "--yes"]);

    // A route that comes later reads the kept events, and is told of no one else's subject either.
    site.reconfigure(&format!("{ROUTES}[routes.late]\nsources = ['app']\nerasures = 'own'\nfilters = []\n[journal]\nentry_retention = '1s'")).await;
    site.routed("late", 7).await;
    assert_eq!(tombstones(&site, "main").await, ["ann", "stranger", "ben"]);
    assert_eq!(tombstones(&site, "one").await, ["ann"]);
    assert_eq!(tombstones(&site, "two").await, ["ben"]);
    assert_eq!(tombstones(&site, "late").await, [""; 0]);
}

#[tokio::test]
async fn a_route_whose_line_has_gone_is_held_and_learns_of_no_stranger_meanwhile() {
    let site = wards("").await;
    site.reconfigure(&ROUTES.replacen("erasures = 'own'\n", "", 1)).await;
    assert_has(
        site.wait_for_state("/routes/one", "paused").await,
        &["erasures = \"own\"", "erasures = \"all\""],
    );
    site.ok(&["erase", "stranger", "--yes"]);
    site.reconfigure(&ROUTES.replacen("'own'", "'all'", 1)).await;
    site.wait_for_state("/routes/one", "running").await;
    site.ok(&["erase", "other", "--yes"]);
    assert_eq!(tombstones(&site, "one").await, ["other"]);
}

#[tokio::test]
async fn a_deletion_keeps_its_uuid_and_links_and_nothing_else_and_obeys_marks() {
    let mut site = wards("").await;
    site.db.insert([of_ward("kept", "ann", 1), of_ward("gone", "ann", 1).action("DELETED")]).await;
    site.routed("one", 2).await;
    site.ok(&["erase", "ann", "--yes"]);
    for is_scrubbed in [false, true] {
        if is_scrubbed {
            site.wait_for_log("scrubbed 1 erased id").await;
            site.stop().await;
            site.start().await;
        }
        let served = site.events("one", "").await;
        assert_eq!(uuids(&served), ["gone", "ann"]);
        assert_eq!(served[0]["links"], json!({"rest": "/ann/gone"}));
        assert!(served[0]["subject"].is_null() && !served[0].to_string().contains("ward"), "{}", served[0]);
        site.ok(&["mark", "set", "ann", "access"]);
        assert_eq!(uuids(&site.events("one", "").await), ["ann"]);
        site.ok(&["mark", "lift", "ann", "access"]);
    }
    assert_has(site.disclosed("ann").await.join(";"), &["reader:one one"]);
    assert_eq!(site.json(&["erase", "ann", "--status"])["is_due"], false);
    site.assert_journal_lacks(&["a secret note".into(), "/ann/kept".into()]);
    assert!(!site.feed("Patient").entries(2).await.iter().any(|entry| entry.content.contains("gone")));
}

const PURGE: &str = "delete from obs where person_id = 1; delete from drug_order; delete from orders;
    delete from person_name where person_id = 1; delete from patient_identifier where patient_id = 1;
    delete from patient where patient_id = 1; delete from person where person_id = 1";

on!(a_patient_who_is_erased_and_purged_in_any_order_parks_nothing_and_is_deleted_at_the_clinic);
async fn a_patient_who_is_erased_and_purged_in_any_order_parks_nothing_and_is_deleted_at_the_clinic(
    engine: Engine,
) {
    let more = "insert into person_name (person_name_id, uuid, person_id) values (1, 'n1', 1);
        insert into orders (order_id, uuid, patient_id) values (1, 'd1', 1); insert into drug_order (order_id) values (1);";
    let before = registered(1, 2) + &observe(1, 1) + more + &registered(2, 5);
    for order in ["purge first", "erase first", "purge while the route is paused"] {
        let mut network = Network::new(engine, &before).await;
        let text = network
            .parent
            .read("feedweir.toml")
            .replace("[templates.clinic]\n", "[templates.clinic]\nerasures = 'own'\n");
        network.parent.reload(|parent| parent.write("feedweir.toml", text)).await;
        network.add("ahero", "catchment.locations=['l2']");
        network.add("bondo", "catchment.locations=['l5']");
        network.news().await;
        if order.ends_with("paused") {
            network.parent.ok(&["pause", "ahero"]);
        }
        if order != "erase first" {
            network.parent.db.run(&format!("begin; {PURGE}; commit")).await;
        }
        if order == "purge first" {
            network.settle().await;
        }
        network.parent.ok(&["erase", "p1", "--yes"]);
        network.parent.wait_for_log("scrubbed 1 erased id").await;
        if order == "erase first" {
            network.parent.stop().await;
            network.parent.db.run(&format!("begin; {PURGE}; commit")).await;
            network.parent.start().await;
        }
        network.parent.ok(&["resume", "ahero"]);

        let news = network.news().await;
        let deleted =
            BTreeSet::from_iter(news["ahero"].iter().filter_map(|line| line.strip_suffix(" DELETED")));
        let deleted = Vec::from_iter(deleted.into_iter().filter(|uuid| !uuid.starts_with("0000")));
        assert_eq!(deleted, ["d1", "i1", "n1", "o1", "p1"], "{order}: {news:?}");
        assert!(!news.contains_key("bondo"), "{order}: {news:?}");
        assert_eq!(tombstones(&network.parent, "ahero").await, ["p1"]);
        assert_eq!(tombstones(&network.parent, "bondo").await, [""; 0]);
        assert_eq!(network.parent.json(&["parked", "list"])["parked"], json!([]), "{order}");
    }
}

#[tokio::test]
async fn a_site_that_gets_a_retired_ones_name_hears_nothing_of_its_patients() {
    let mut site = Site::new("").await;
    site.with_sites("");
    site.write(
        "feedweir.toml",
        site.read("feedweir.toml").replace("[templates.clinic]\n", "[templates.clinic]\nerasures = 'own'\n"),
    );
    site.start().await;
    let token = site.add_site("ahero", "catchment.pattern='KE%Kisumu%*%*%*'");
    site.db.insert([Row::new("o1").subject("ann").with(json!({"catchment": "KE%Kisumu%a%b%c"}))]).await;
    site.routed("ahero", 1).await;
    assert_eq!(site.answer_to("ahero", "1", &token).await, 200);
    site.ok(&["site", "retire", "ahero"]);
    site.add_site("ahero", "catchment.pattern='KE%Siaya%*%*%*'");
    assert_has(site.disclosed("ann").await.join(";"), &["ahero ahero 1"]);
    assert_has(site.ok(&["erase", "ann", "--yes"]), &["ahero", "it will not be"]);
    assert_eq!(tombstones(&site, "ahero").await, [""; 0]);
}
