//! Parking, retrying and pausing.

use reqwest::Method;

use crate::support::site::uuids_and_actions;
use crate::support::*;

const MENDED: &str = "filters = ['puppet']\nsettings.puppet = { mended = true }";

#[tokio::test]
async fn a_retried_event_is_followed_by_its_resources_newest_entry() {
    let mut site = Site::running("filters = ['puppet']").await;
    let row = |uuid, action| Row::new(uuid).action(action);
    site.db
        .insert([
            row("a", "CREATED").trick("error:no"),
            row("a", "UPDATED").trick("panic"),
            row("b", "CREATED"),
            row("a", "VOIDED"),
            row("a", "DELETED"),
            row("b", "UPDATED").trick("error"),
            row("b", "DELETED").kind("AnotherKind"),
        ])
        .await;
    site.entries(4).await;
    let parked = site.parked(3).await;
    assert_has(
        &parked[0]["error"],
        &["filter \"puppet\" failed on event ", "(Patient CREATED a): the puppet says no"],
    );
    assert_has(site.ok(&["parked", "list"]), &["route  main", "the puppet says no"]);
    assert_has(site.ok(&["parked", "retry", "--all"]), &["Retried 3 items. Still parked: 3."]);
    assert!(site.parked(3).await.iter().all(|item| item["attempts"] == 2));

    site.stop().await;
    site.configure(MENDED);
    site.start().await;
    site.ok(&["parked", "retry", "2"]);
    assert_eq!(uuids_and_actions(&site.entries(6).await[4..]), ["a UPDATED", "a DELETED"]);
    assert_has(site.ok(&["parked", "retry", "--all"]), &["Nothing is parked now"]);
    let entries = site.entries(9).await;
    assert_eq!(uuids_and_actions(&entries[6..]), ["a CREATED", "b UPDATED", "a DELETED"]);
    assert_eq!(each(&entries, "id").into_iter().collect::<std::collections::HashSet<_>>().len(), 9);
}

#[tokio::test]
async fn a_parked_row_is_retried_with_the_mended_columns() {
    let mut site = Site::new("").await;
    site.source += "\ncolumns = { attributes = 'subject' }";
    site.configure("");
    site.start().await;
    site.db.insert([Row::new("a").subject("not json"), Row::new("a").action("DELETED")]).await;
    site.entries(1).await;
    assert_eq!(site.parked(1).await[0]["stage"], "source");

    site.stop().await;
    site.source = site.source.replace("'subject'", "'attributes'");
    site.configure("");
    site.start().await;
    assert_eq!(site.admin(Method::POST, "/admin/parked/1/retry").send().await.unwrap().status(), 202);
    assert_eq!(uuids_and_actions(&site.entries(3).await), ["a DELETED", "a CREATED", "a DELETED"]);
    site.parked(0).await;
}

#[tokio::test]
async fn the_parked_list_is_paged_and_a_discard_is_for_good() {
    let mut site = Site::running("").await;
    site.db.insert(numbered("r", 0..5).iter().map(|uuid| Row::new(uuid).raw("{"))).await;
    site.parked(5).await;
    let page: Value =
        serde_json::from_str(&site.ok(&["parked", "list", "--json", "--limit", "2", "--after", "1"]))
            .unwrap();
    assert_eq!((uuids(page["parked"].as_array().unwrap()), &page["next"]), (numbered("r", 1..3), &json!(3)));
    assert_has(site.ok(&["parked", "show", "2"]), &[r#""attributes": "{""#]);

    site.ok(&["parked", "discard", "1", "2"]);
    assert_eq!(site.admin(Method::DELETE, "/admin/parked/3").send().await.unwrap().status(), 204);
    assert_has(site.fails(&["parked", "retry", "3"]), &["no parked item 3"]);
    for careless in ["/admin/parked", "/admin/parked?all=true&nmae=x", "/admin/parked?all=true&limit=1"] {
        assert_eq!(site.admin(Method::DELETE, careless).send().await.unwrap().status(), 400);
    }
    assert_eq!(site.cli(&["parked", "discard"]).code, 2);
    assert_has(site.ok(&["parked", "discard", "--all", "--name", "main"]), &["0 items"]);
    assert_has(site.ok(&["parked", "discard", "--all"]), &["2 items"]);
    assert_has(site.ok(&["parked", "list"]), &["Nothing is parked"]);
}

#[tokio::test]
async fn a_pause_holds_each_stage_and_survives_a_restart() {
    let mut site = Site::running("").await;
    for name in ["app", "main", "sink:archive"] {
        site.ok(&["pause", name]);
    }
    site.db.insert([Row::new("a")]).await;
    site.stop().await;
    site.start().await;
    for stage in ["/sources/app", "/routes/main", "/sinks/archive"] {
        site.wait_for_state(stage, "paused").await;
    }
    assert_eq!(site.db.rows_left().await, 1);

    site.ok(&["resume", "app"]);
    site.wait_for("/routes/main", |route| route["lag"] == 1 && route["entries"] == 0).await;
    site.ok(&["resume", "main"]);
    site.wait_for("/sinks/archive/lag", |lag| lag == 1).await;
    site.entries(0).await;
    site.ok(&["resume", "archive"]);
    site.entries(1).await;
    assert_has(site.fails(&["pause", "mian"]), &["did you mean \"main\""]);
}

#[tokio::test]
async fn a_call_that_traps_is_tried_again_on_a_fresh_instance() {
    let mut site = Site::running("filters = ['puppet']\nsettings.puppet = { worn_after = 3 }").await;
    site.db.insert(Row::many(&numbered("r", 0..20))).await;
    assert_eq!(uuids(&site.entries(20).await), numbered("r", 0..20));
}

fn bad(count: usize) -> impl Iterator<Item = Row> {
    numbered("bad", 0..count).into_iter().map(|uuid| Row::new(&uuid).trick("error"))
}

#[tokio::test]
async fn a_run_of_bad_events_is_parked_when_the_probe_passes() {
    let mut site = Site::running("filters = ['puppet']").await;
    site.db.insert([Row::new("first")]).await;
    site.entries(1).await;
    site.stop().await;
    site.db.insert(bad(35).chain([Row::new("last")])).await;
    site.start().await;

    assert_eq!(uuids(&site.entries(2).await), ["first", "last"]);
    site.parked(35).await;
    assert!(!site.log().contains("paused"));
}

#[tokio::test]
async fn a_route_whose_first_events_are_bad_pauses_until_a_good_one_comes() {
    let mut site = Site::running("filters = ['puppet']").await;
    site.db.insert(bad(25)).await;
    assert_has(
        site.wait_for_state("/routes/main", "paused").await,
        &["10 events in a row failed", "the puppet says"],
    );
    site.parked(10).await;

    // By the API: the command fails if the route has paused itself again by the time it looks.
    site.admin(reqwest::Method::POST, "/admin/routes/main/resume")
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap();
    site.parked(20).await;
    site.wait_for_state("/routes/main", "paused").await;

    site.db.insert([Row::new("good")]).await;
    assert_eq!(uuids(&site.entries(1).await), ["good"]);
    site.parked(25).await;
}

#[tokio::test]
async fn a_broken_plugin_pauses_its_route_until_a_later_probe_passes() {
    let mut site = Site::running("filters = ['puppet']").await;
    site.db.insert([Row::new("r0")]).await;
    site.entries(1).await;
    site.stop().await;
    let mended_at = jiff::Timestamp::now().as_millisecond() + 6000;
    site.configure(&format!(
        "filters = ['puppet']\nsettings.puppet = {{ always = 'fail_between:0-{mended_at}' }}"
    ));
    site.db.insert(Row::many(&numbered("r", 1..31))).await;
    site.start().await;

    site.wait_for_log("so did one that had passed before").await;
    site.entries(21).await;
    site.parked(10).await;
    site.ok(&["parked", "retry", "--all"]);
    assert_eq!(uuids(&site.entries(31).await[21..]), numbered("r", 1..11));
}

#[tokio::test]
async fn a_retry_that_a_filter_drops_is_not_said_to_have_gone_through() {
    let mut site = Site::running("filters = ['puppet']").await;
    site.db.insert([Row::new("a").with(json!({"trick": "error:no", "drop": "not for here"}))]).await;
    site.parked(1).await;
    site.reconfigure("filters = ['puppet']\nsettings.puppet.mended = true").await;
    assert_has(
        site.ok(&["parked", "retry", "1"]),
        &["no longer parked, but nothing went out", "not for here"],
    );
}
