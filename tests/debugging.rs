//! `tail`, `replay` and `plugin case`, and the stack of a failure.

use reqwest::Method;

use crate::support::site::uuids_and_actions;
use crate::support::tail::Tail;
use crate::support::*;

const WARD: &str = "8d6c993e-c2cc-41de-8d13-0010c6dffd0f";
const PATIENT: &str = "5f1c9b2e-7d3a-4c55-9e10-aa11bb22cc33";

#[tokio::test]
async fn a_panic_leads_with_its_message_and_shows_the_authors_functions() {
    let mut site = Site::running("filters = ['puppet']").await;
    site.db.insert([Row::new("a").trick("panic")]).await;
    let id = site.parked(1).await[0]["id"].to_string();
    let item = site.json(&["parked", "show", &id]);
    assert_has(&item["error"], &["a): the puppet panicked (a panic at ", "lib.rs:"]);
    assert_eq!(item["stack"][0], "puppet_plugin::perform", "{item}");
    assert_has(site.ok(&["explain", "a"]), &["at puppet_plugin::perform\n", "[version "]);

    site.reconfigure("filters = ['puppet']\nsettings.puppet.always = 'error:no'").await;
    site.ok(&["parked", "retry", &id]);
    assert!(site.json(&["parked", "show", &id])["stack"].is_null());
}

#[tokio::test]
async fn tail_shows_verdicts_log_lines_and_entries_and_obeys_marks() {
    let other =
        "[routes.ward]\nsources = ['app']\nfilters = ['match']\nsettings.match.allow = [{ ward = 'A' }]";
    let mut site = Site::running(&format!("filters = ['puppet']\n{other}")).await;
    site.ok(&["mark", "set", "hidden", "access"]);
    let (text, json) = (Tail::start(&site, &["main"]).await, Tail::start(&site, &["--json"]).await);
    let of_ward = Tail::start(&site, &["ward"]).await;
    site.db
        .insert([
            Row::new("secret").subject("hidden").trick("say:a secret"),
            Row::new("kept").trick("say:\u{1b}hello"),
            Row::new("other").with(json!({"drop": "not ours"})),
            Row::new("bad").trick("error:no"),
        ])
        .await;
    let said = text.until("the puppet says no").await;
    let parts = [
        "1 event of a marked",
        "published: ",
        "warn: \\u{1b}hello",
        "entry \"",
        "drop (not ours)",
        "parked: ",
    ];
    assert_has(&said, &parts);
    assert!(!said.contains("secret") && !said.contains("hidden") && !said.contains("\"ward\""), "{said}");
    let lines = json.until("\"parked\"").await;
    let lines = lines.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    let of_main = Vec::from_iter(lines.filter(|line| line["route"] == "main"));
    assert_eq!(each(&of_main, "outcome"), ["withheld", "published", "dropped", "parked"]);
    of_ward.until("a selector left out").await;
    site.wait_for_log("hello").await;

    assert_has(site.fails(&["tail", "mian"]), &["did you mean \"main\""]);
    site.stop().await;
    text.until("Is `feedweir run` running?").await;
}

#[tokio::test]
async fn a_listener_that_reads_nothing_holds_up_no_route_and_learns_what_it_missed() {
    let mut site = Site::running("filters = ['puppet']").await;
    let mut reply = site.admin(Method::GET, "/admin/tail").send().await.unwrap();
    site.db.insert(Row::many(&numbered("u", 0..3000))).await;
    site.entries(3000).await;
    let (mut text, mut counted) = (String::new(), 0);
    while counted < 3000 {
        text += str::from_utf8(&reply.chunk().await.unwrap().unwrap()).unwrap();
        let lines = text.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        counted = lines.map(|line| line["count"].as_u64().unwrap()).sum();
    }
    assert_eq!(counted, 3000);
    assert_has(text, &["\"missed\""]);

    site.reload(|site| {
        site.write("feedweir.toml", site.read("feedweir.toml").replace("for-tests", "is-now-new"))
    })
    .await;
    site.db.insert([Row::new("after")]).await;
    assert_eq!(reply.text().await.unwrap().trim(), "");
}

#[tokio::test]
async fn replay_routes_a_subject_or_one_event_again_and_keeps_the_newest_last() {
    let mut site = Site::running("filters = ['puppet']\n[routes.other]\nsources = ['app']").await;
    let row = |uuid, action| Row::new(uuid).subject("p").action(action);
    site.db
        .insert([row("a", "CREATED"), Row::new("stranger"), row("b", "CREATED"), row("a", "DELETED")])
        .await;
    site.entries(4).await;
    let first = site.json(&["explain", "a"])["events"][1]["id"].as_str().unwrap().to_owned();
    site.reconfigure(
        "filters = ['puppet']\nsettings.puppet.tag = 'again'\n[routes.other]\nsources = ['app']",
    )
    .await;

    assert_eq!(site.json(&["replay", "p", "--route", "main"])["events"], 3);
    let entries = site.entries(7).await;
    assert_eq!(uuids_and_actions(&entries[4..]), uuids_and_actions(&[0, 2, 3].map(|at| entries[at].clone())));
    assert!(entries[4]["tags"] == json!(["again"]) && entries[4]["id"] != entries[0]["id"]);
    assert_eq!(
        site.json(&["replay", &first]),
        json!({"events": 1, "retried": 0, "routes": ["main", "other"]})
    );
    assert_eq!(each(&site.entries(9).await[7..9], "action"), ["CREATED", "DELETED"]);
    assert_eq!(site.json(&["replay", "b", "--route", "other"])["events"], 1);
    site.routed("other", 9).await;
    site.reconfigure("filters = ['puppet']\n[routes.late]\nsources = ['app']").await;
    assert_eq!(
        site.wait_for("/routes/late", |route| route["lag"] == 0 && route["published"] != 0).await["published"],
        4
    );
    site.db.insert([Row::new("bad").trick("error:no")]).await;
    site.parked(1).await;
    assert_eq!(
        site.json(&["replay", "bad", "--route", "main"]),
        json!({"events": 0, "retried": 1, "routes": ["main"]})
    );

    assert_has(site.fails(&["replay", "nobody"]), &["no kept event"]);
    assert_has(site.fails(&["replay", "p", "--route", "mian"]), &["did you mean"]);
    site.ok(&["mark", "set", "p", "access"]);
    assert_has(site.fails(&["replay", &first]), &["a mark withholds"]);
    site.ok(&["mark", "lift", "p", "access"]);
    site.db.insert([Row::new("p").action("ERASED")]).await;
    eventually("the erasure", async || {
        site.read("entries.jsonl").contains("ERASED").then_some(()).ok_or_else(String::new)
    })
    .await;
    for id in ["p", "a", &first] {
        assert_has(site.fails(&["replay", id]), &["no kept event"]);
    }
}

#[tokio::test]
async fn a_parked_event_becomes_a_failing_case_with_other_ids_and_no_secret() {
    let mut site = Site::new("").await;
    site.environment.push(("TAG".into(), "a-secret".into()));
    site.environment.push(("XDG_CACHE_HOME".into(), site.path("cache").display().to_string()));
    site.write("more.json", json!({"selects": ["*", WARD]}).to_string());
    site.configure(
        "filters = ['mine']\nsettings.mine = { tag = '${TAG}', mended = false }
         [plugins.mine]\nmodule = 'puppet'\nsettings_file = 'more.json'",
    );
    site.write(
        "p/plugin.toml",
        "name = 'puppet'\nkind = 'filter'\nsource = 'x'\nbuild = 'cp ../plugins/puppet.wasm \"$OUTPUT\"'",
    );
    let own = "[\n  { \"event\": {\"kind\": \"K\", \"action\": \"A\", \"uuid\": \"u\"}, \"expect\": {\"keep\": []} }";
    site.write("p/cases.json", format!("{own}\n]\n"));
    site.start().await;
    let attributes = json!({"trick": "panic", "link": format!("/p/{}/obs/77", PATIENT.to_uppercase()), "age": "177", "ward": WARD});
    site.db.insert([Row::new("77").subject(PATIENT).with(attributes)]).await;
    let id = site.parked(1).await[0]["id"].to_string();

    assert_has(
        site.ok(&["plugin", "case", &id, "p"]),
        &["Added \"case 2", "Add the setting \"tag\"", "not copied"],
    );
    let text = site.read("p/cases.json");
    assert!(
        text.starts_with(own) && !text.to_lowercase().contains(PATIENT) && !text.contains("a-secret"),
        "{text}"
    );
    let case = serde_json::from_str::<Value>(&text).unwrap()[1].take();
    let [subject, uuid] = ["subject", "uuid"].map(|member| case["event"][member].as_str().unwrap());
    assert_eq!(case["event"]["attributes"]["link"], format!("/p/{subject}/obs/{uuid}"));
    assert!(uuid != "77" && case["event"]["attributes"]["age"] == "177");
    assert_eq!(case["event"]["attributes"]["ward"], WARD);
    assert_eq!(
        [&case["settings"], &case["settings_file"]],
        [&json!({"mended": false}), &json!(site.path("more.json"))]
    );
    assert_has(
        site.fails(&["plugin", "test", "p"]),
        &["the puppet panicked", "at puppet_plugin::perform", "1 passed, 1 failed"],
    );

    let event = site.json(&["explain", "77"])["events"][0]["id"].as_str().unwrap().to_owned();
    site.ok(&["plugin", "case", &event, "p", "--keep-ids"]);
    assert_has(site.read("p/cases.json"), &[PATIENT, &event]);
    assert_has(site.fails(&["plugin", "case", "999", "p"]), &["no parked item 999"]);
    assert_has(site.fails(&["plugin", "case", PATIENT, "p"]), &["no kept event has this id"]);
    site.ok(&["mark", "set", PATIENT, "access"]);
    for id in [&id, &event] {
        assert_has(site.fails(&["plugin", "case", id, "p"]), &["a mark withholds it"]);
    }
}
