//! `disclosures`, `erase` and `audit`: who has had a subject's data, and what admins have done.

use reqwest::Method;

use crate::support::ferroehr::{Cdr, composition, id};
use crate::support::receiver::{Receiver, status};
use crate::support::site::free_address;
use crate::support::*;

const ANN: &str = "0a000000-0000-4000-8000-00000000000a";
const BEN: &str = "0b000000-0000-4000-8000-00000000000b";
const OBS: &str = "0c000000-0000-4000-8000-00000000000c";
const CLIENTS: &str = "[readers.lab]\nroute = 'main'\n\
    [clients.ahero]\ntoken = 'the-token-of-ahero'\nscopes = ['feed:main']\n\
    [clients.bondo]\ntoken = 'the-token-of-bondo'\nscopes = ['feed:main', 'reader:lab']\n";

async fn read(site: &Site, path: &str, client: &str) -> reqwest::Response {
    let request = site.anonymous(path).bearer_auth(format!("the-token-of-{client}"));
    request.send().await.unwrap().error_for_status().unwrap()
}

const PAGE: &str = "/main/ws/atomfeed/Patient/recent";

#[tokio::test]
async fn every_way_out_is_recorded_once_and_a_withheld_entry_is_not() {
    let mut site =
        Site::running(&format!("{CLIENTS}[routes.open]\nsources = ['app']\natom.public = true")).await;
    site.db
        .insert([Row::new(OBS).subject(ANN), Row::new("o2").subject(ANN), Row::new("o3").subject(BEN)])
        .await;
    site.entries(3).await;
    site.routed("open", 3).await;
    assert_eq!(site.disclosed(ANN).await, ["sink:archive main 2"]);

    site.ok(&["mark", "set", BEN, "access"]);
    for _ in 0..3 {
        read(&site, PAGE, "ahero").await;
        read(&site, "/extensions/v1/admin/outbox/lab", "bondo").await;
    }
    site.request(Method::HEAD, PAGE).bearer_auth("the-token-of-bondo").send().await.unwrap();
    site.anonymous("/open/ws/atomfeed/Patient/1").send().await.unwrap();
    let all = ["ahero main 2", "anyone open 2", "reader:lab main 2", "sink:archive main 2"];
    assert_eq!(site.disclosed(&ANN.to_uppercase()).await, all);
    assert_eq!(site.disclosed(OBS).await, all.map(|line| line.replace('2', "1")));
    assert_eq!(site.disclosed(BEN).await, ["sink:archive main 1"]);

    site.ok(&["mark", "lift", BEN, "access"]);
    read(&site, PAGE, "ahero").await;
    assert_eq!(site.disclosed(BEN).await, ["ahero main 1", "sink:archive main 1"]);
    assert_eq!(site.disclosed(ANN).await, all);
    assert_has(site.ok(&["disclosures", ANN]), &["reader:lab", "read by client bondo"]);
    assert_has(site.ok(&["disclosures", "nobody"]), &["No one is recorded"]);

    // A clean stop is no crash, and charges no one with more.
    site.stop().await;
    site.start().await;
    assert_eq!(site.disclosed(ANN).await, all);
}

#[tokio::test]
async fn a_number_is_someone_else_in_each_source_and_never_anothers_resource() {
    let mut site = Site::running("").await;
    site.db.insert([Row::new("7").subject("12"), Row::new("1").subject("7"), Row::new("7")]).await;
    site.entries(3).await;
    assert_eq!(site.disclosed("7").await, ["sink:archive main 2"]);
    assert_eq!(site.json(&["disclosures", "7", "--source", "app"])["disclosures"][0]["source"], "app");
    assert_has(site.fails(&["disclosures", "7", "--source", "apq"]), &["did you mean \"app\""]);
}

#[tokio::test]
async fn a_crash_right_after_a_reply_says_too_much_and_never_too_little() {
    let mut site = Site::running(CLIENTS).await;
    site.db.insert([Row::new("o1").subject(ANN)]).await;
    site.entries(1).await;
    read(&site, PAGE, "ahero").await;
    site.kill();
    site.start().await;
    // The erasure must not scrub the entry before the crash is accounted for.
    site.ok(&["erase", ANN, "--yes"]);
    site.wait_for("/journal/pending_erasures", |count| count == 0).await;
    let to = each(site.json(&["disclosures", ANN])["disclosures"].as_array().unwrap(), "to");
    assert!(
        to.contains(&"ahero".into()) && to.contains(&"sink:archive".into()) && !to.contains(&"bondo".into()),
        "{to:?}"
    );
}

#[tokio::test]
async fn a_sink_that_reaches_no_server_discloses_nothing_and_a_refusal_counts_once() {
    let (receiver, nowhere) = (Receiver::start().await, free_address());
    receiver.answer(|_| status(500));
    let sink = |name, url: &str, more| {
        format!("[sinks.{name}]\nroute = 'main'\ntype = 'webhook'\nurl = '{url}'\n{more}\n")
    };
    let sinks = sink("down", &format!("http://{nowhere}/"), "")
        + &sink("one", &receiver.url, "")
        + &sink("many", &receiver.url, "concurrency = 4");
    let mut site = Site::running(&sinks).await;
    site.db.insert([Row::new("o1").subject(ANN)]).await;
    for sink in ["one", "many"] {
        site.wait_for(&format!("/sinks/{sink}/attempts"), |attempts| attempts.as_u64() >= Some(2)).await;
    }
    site.wait_for_state("/sinks/down", "retrying").await;
    assert_eq!(
        site.disclosed(ANN).await,
        ["sink:archive main 1", "sink:many main 1 perhaps", "sink:one main 1 perhaps"]
    );
    receiver.answer(|_| status(204));
    site.delivered("one", 1).await;
    site.delivered("many", 1).await;
    assert_eq!(site.disclosed(ANN).await.iter().filter(|line| !line.ends_with("perhaps")).count(), 3);
}

#[tokio::test]
async fn disclosures_and_entries_are_found_through_the_indexes_and_after_pruning() {
    let mut site = Site::running("atom.page_size = 2\n[journal]\nevent_retention = '1s'").await;
    // One span of the entries' index needs this many chunks.
    let rows = (0..9000).map(|n| Row::new(&format!("o{n}")).subject(if n % 4000 == 5 { ANN } else { BEN }));
    site.db.insert(rows).await;
    site.delivered("archive", 9000).await;
    eventually("the events to be pruned", async || {
        let explained = site.json(&["explain", ANN]);
        if explained["events"] == json!([]) { Ok(()) } else { Err(explained.to_string()) }
    })
    .await;
    if site.journal.is_none() {
        let mut journal =
            Database::connect(Engine::Sqlite, &format!("sqlite://{}", site.path("feedweir.db").display()))
                .await;
        eventually("a span", async || {
            (journal.number("select count(*) from id_index").await > 0).then_some(()).ok_or_else(String::new)
        })
        .await;
    }
    assert_eq!(uuids(site.json(&["explain", ANN])["entries"].as_array().unwrap()), ["o8005", "o4005", "o5"]);
    assert_has(
        site.ok(&["explain", "o4005"]),
        &["whose events are pruned", "page 2003", "sink archive delivered"],
    );
    assert_eq!(site.json(&["mark", "set", ANN, "access"])["entries"], 3);

    site.stop().await;
    site.configure("[journal]\nevent_retention = '1s'\nentry_retention = '1s'");
    site.start().await;
    eventually("the entries to be pruned", async || {
        (site.json(&["explain", ANN])["entries"] == json!([])).then_some(()).ok_or_else(String::new)
    })
    .await;
    let sum = |all: Value| {
        all["disclosures"].as_array().unwrap().iter().map(|own| own["entries"].as_u64().unwrap()).sum::<u64>()
    };
    assert_eq!([ANN, BEN].map(|id| sum(site.json(&["disclosures", id]))), [3, 8997]);

    site.stop().await;
    site.configure("[journal]\ndisclosure_retention = '1s'");
    site.start().await;
    eventually("their own retention", async || {
        (sum(site.json(&["disclosures", BEN])) == 0).then_some(()).ok_or_else(String::new)
    })
    .await;
}

#[tokio::test]
async fn erase_shows_asks_erases_and_later_says_who_has_the_tombstone() {
    let mut site = Site::running(CLIENTS).await;
    site.db.insert([Row::new(OBS).subject(ANN), Row::new("o2").subject(BEN)]).await;
    site.entries(2).await;
    read(&site, PAGE, "ahero").await;
    assert_has(
        site.fails(&["erase", ANN]),
        &["1 kept entry of 1 subject", "1 route (main)", "nothing was erased"],
    );
    assert_has(site.fails(&["erase", "typo"]), &["knows nothing of that id"]);
    assert_has(site.ok(&["erase", ANN, "--status"]), &["Erasing"]);
    assert_has(read(&site, PAGE, "ahero").await.text().await.unwrap(), &[ANN]);

    assert_has(site.ok(&["erase", &format!(" {ANN} "), "--yes"]), &["Erased", "1 kept entry"]);
    assert!(!read(&site, PAGE, "ahero").await.text().await.unwrap().contains(ANN));
    assert_eq!(site.entries(3).await[2]["action"], "ERASED");
    let fetched = || {
        let all = site.json(&["erase", ANN, "--yes"])["recipients"].as_array().unwrap().clone();
        Vec::from_iter(all.iter().map(|own| {
            format!("{} {} {}", own["to"], own["had_data"], own["fetched_at"].is_string()).replace('"', "")
        }))
    };
    site.delivered("archive", 3).await;
    assert_eq!(
        fetched(),
        ["ahero true false", "bondo false false", "reader:lab false false", "sink:archive true true"]
    );
    read(&site, "/main/ws/atomfeed/erasure/recent", "ahero").await;
    assert_eq!(fetched()[0], "ahero true true");
    assert_has(site.ok(&["erase", ANN]), &["2 of 4 have fetched", "not fetched yet"]);

    site.wait_for_log("scrubbed 1 erased id").await;
    site.assert_journal_lacks(&[OBS.into()]);
    assert_eq!(site.disclosed(ANN).await, ["ahero main 1", "sink:archive main 1"]);
    // An edit after an erasure is new data, and needs an erasure of its own.
    site.db.insert([Row::new("o9").subject(ANN)]).await;
    site.delivered("archive", 4).await;
    assert_eq!(site.json(&["erase", ANN, "--yes"])["is_due"], true);
    let actions = eventually("a second tombstone", async || {
        let actions = site.read("entries.jsonl");
        (actions.matches("ERASED").count() == 2).then(|| actions.clone()).ok_or(actions)
    });
    assert!(actions.await.trim_end().lines().last().unwrap().contains("ERASED"));
}

#[tokio::test]
async fn a_route_with_two_sources_gets_one_tombstone_and_a_number_needs_its_source() {
    let mut site = Site::new("").await;
    let other = Database::create(Engine::Sqlite, &{
        site.write("b/keep", "");
        site.path("b")
    })
    .await;
    site.configure(&format!("[routes.both]\nsources = ['app', 'lab']\n[routes.lab]\nsources = ['lab']\n[sources.lab]\ntype = 'sql'\nurl = '{}'", other.url));
    site.ok(&["outbox", "install", "lab"]);
    site.start().await;
    assert_has(site.fails(&["erase", "7", "--yes"]), &["is no UUID", "--source"]);
    site.ok(&["erase", "7", "--source", "lab", "--yes"]);
    site.ok(&["erase", ANN, "--yes"]);
    site.routed("both", 3).await;
    let routes = site.get("/admin/status").await["routes"].clone();
    assert_eq!(["main", "both", "lab"].map(|route| routes[route]["entries"].clone()), [1, 2, 2]);
}

#[tokio::test]
async fn a_reader_of_ferroehrs_format_gets_an_admins_erasure_as_ferroehr_would_write_it() {
    let (cdr, site) = Cdr::running("").await;
    cdr.lock().commit(Some(1), [composition(2)]);
    cdr.settle(&site).await;
    assert_eq!(site.envelopes("").await.len(), 1);
    site.ok(&["erase", &id(1), "--yes"]);
    let [tombstone] = &site.envelopes("").await[..] else { panic!() };
    assert_eq!((&tombstone["event"], &tombstone["ehr_id"]), (&json!("erase"), &json!(id(1))));
    assert_has(site.ok(&["erase", &id(1)]), &["reader:", "fetched at"]);
}

#[tokio::test]
async fn the_audit_names_who_did_what_keeps_no_id_and_bounds_refusals() {
    let mut site = Site::running(CLIENTS).await;
    site.ok(&["pause", "main"]);
    site.ok(&["mark", "set", OBS, "restriction"]);
    site.ok(&["mark", "lift", OBS, "restriction"]);
    site.ok(&["seek", "lab", "0"]);
    site.fails(&["pause", "nothing"]);
    site.request(Method::POST, "/admin/sign-in.html")
        .form(&[("token", site::ADMIN_TOKEN)])
        .send()
        .await
        .unwrap();
    site.request(Method::PUT, &format!("/admin/marks/{OBS}/access"))
        .bearer_auth("the-token-of-ahero")
        .send()
        .await
        .unwrap();
    site.reconfigure(&format!("atom.page_size = 5\n{CLIENTS}")).await;
    site.json(&["audit"]);
    for number in 0..300 {
        site.anonymous(&format!("/r{number}/ws/atomfeed/x/1")).bearer_auth("wrong").send().await.unwrap();
    }
    site.stop().await;
    site.write("plugins/more.wasm", PUPPET);
    site.start().await;

    let all = site.json(&["audit"])["audit"].as_array().unwrap().clone();
    let line =
        |own: &Value| format!("{} {} {}", own["client"], own["action"], own["target"]).replace('"', "");
    let (anonymous, named): (Vec<_>, Vec<_>) = all.iter().rev().partition(|own| own["client"] == "");
    let named = Vec::from_iter(
        named.into_iter().map(line).map(|line| line.trim_end_matches(" a").trim_end().to_owned()),
    );
    let expected = [
        "admin pause route:main",
        "admin mark set restriction",
        "admin mark lift restriction",
        "admin seek reader:lab",
        "admin sign-in",
        "ahero refused /admin/marks",
        "(files) config change",
        "(files) config change",
    ];
    assert_eq!(named, expected);
    assert!((1..=20).contains(&anonymous.len()), "{}", anonymous.len());
    assert_has(
        site.ok(&["audit", "--action", "config change"]),
        &["changed feedweir.toml", "added plugins/more.wasm"],
    );
    assert_eq!(site.json(&["audit", "--about", OBS])["audit"].as_array().unwrap().len(), 2);
    assert!(!site.json(&["audit"]).to_string().contains(OBS));
    assert_has(site.ok(&["audit", "--limit", "1"]), &["add --before"]);
}

#[tokio::test]
async fn explain_gives_routes_that_did_the_same_one_line() {
    let route = |n| {
        format!(
            "[routes.r{n}]\nsources = ['app']\nfilters = ['match']\nsettings.match.allow = [{{ ward = '{n}' }}]\n"
        )
    };
    let mut site = Site::running(&(0..40).map(route).collect::<String>()).await;
    site.db.insert((0..3).map(|n| Row::new(&format!("o{n}")).subject(ANN).with(json!({"ward": "7"})))).await;
    site.wait_for("/routes", |routes| routes.as_object().unwrap().values().all(|route| route["cursor"] == 3))
        .await;
    let text = site.ok(&["explain", ANN]);
    assert_has(&text, &["39 routes (r0, r1", "dropped", "route \"r7\": published"]);
    assert!(text.lines().count() < 40, "{text}");
    assert!(site.ok(&["explain", ANN, "--all"]).lines().count() > 200);
    assert_eq!(site.json(&["explain", ANN])["events"][0]["routes"].as_array().unwrap().len(), 41);
}
