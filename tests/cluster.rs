//! Several nodes on one PostgreSQL journal, and moving a journal.

use rustix::process::{Signal, kill_process};

use crate::support::atom_client::ids;
use crate::support::proxy::{Link, Proxy};
use crate::support::receiver::Receiver;
use crate::support::*;

const ROUTES: &str = "filters = ['match']\natom.page_size = 3\n[routes.second]\nsources = ['app']\n[routes.third]\nsources = ['app']
    [readers.reader]\nroute = 'main'\n";
const READ: &str = "/extensions/v1/admin/outbox/reader";

async fn new_journal(site: &Site) -> String {
    Database::create(Engine::Postgres, site.dir.path()).await.url
}

async fn first(more: &str) -> Site {
    let mut site = Site::on(Engine::Postgres, "").await;
    site.journal = Some(new_journal(&site).await);
    site.configure(&format!("{ROUTES}{more}"));
    site.start().await;
    site
}

/// Waits until it has its share.
async fn joining(first: &Site, more: &str) -> Site {
    let mut site = Site::bare(Engine::Sqlite).await;
    (site.node, site.journal, site.source) = ("b", first.journal.clone(), first.source.clone());
    site.configure(&format!("{ROUTES}{more}"));
    site.start().await;
    let holds = |node: &Value| node["holds"].as_array().map_or(0, Vec::len);
    site.wait_for("/nodes", |nodes| holds(&nodes["a"]) >= 3 && holds(&nodes["b"]) >= 3).await;
    site
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn work_spreads_and_moves_from_a_stopped_killed_or_frozen_node() {
    let (mut a, mut count) = (first("").await, 0);
    for signal in [Signal::TERM, Signal::KILL, Signal::STOP] {
        let b = joining(&a, "").await;
        assert_eq!(b.get("/admin/status").await["sinks"]["archive"]["node"], "a");
        for round in 0..20 {
            a.db.insert(Row::many(&numbered("r", count..count + 10))).await;
            count += 10;
            if round == 10 {
                kill_process(b.pid(), signal).unwrap();
            }
        }
        a.wait_for("/nodes", |nodes| {
            nodes["b"].is_null() && nodes["a"]["holds"].as_array().unwrap().len() == 6
        })
        .await;
        a.entries(count).await;
        if signal == Signal::STOP {
            kill_process(b.pid(), Signal::CONT).unwrap();
            a.wait_for("/nodes/b/holds", |holds| holds.as_array().unwrap().len() == 3).await;
            assert_eq!(ids(&b.feed("patient").entries(count).await), each(&a.entries(count).await, "id"));
        }
    }
    assert_eq!(uuids(&a.entries(count).await), numbered("r", 0..count));
    for route in ["second", "third"] {
        assert_eq!(
            a.wait_for(&format!("/routes/{route}"), |route| route["lag"] == 0).await["entries"],
            count
        );
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn a_write_under_a_lease_that_has_ended_is_refused() {
    let mut a = first("").await;
    let mut journal = Database::connect(Engine::Postgres, a.journal.as_ref().unwrap()).await;
    a.wait_for_state("/sources/app", "running").await;
    // With its heartbeat held up, the node cannot learn of the loss in any other way.
    journal.run("set search_path = feedweir_journal; delete from leases where name = 'source:app'; commit; begin; lock table nodes").await;
    a.db.insert([Row::new("a")]).await;
    a.wait_for_log("source \"app\" is given up").await;
    assert_eq!([journal.number("select count(*) from event_batches").await, a.db.rows_left().await], [0, 1]);
    journal.run("commit").await;
    a.entries(1).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn a_mark_or_an_erasure_holds_on_every_node_at_once() {
    let mut a = first("").await;
    let b = joining(&a, "").await;
    a.db.insert([Row::new("secret").subject("s\u{e9}"), Row::new("other")]).await;
    a.entries(2).await;
    let served = async |site: &Site| uuids(site.get(READ).await["events"].as_array().unwrap());
    for (setter, other) in [(&a, &b), (&b, &a), (&a, &b)] {
        setter.ok(&["mark", "set", "s\u{e9}", "access"]);
        assert_eq!(served(other).await, ["other"]);
        other.ok(&["mark", "lift", "s\u{e9}", "access"]);
        assert_eq!(served(setter).await, ["secret", "other"]);
    }
    // One of the two has no part in it, and looks only after the scrub.
    a.db.insert([Row::new("s\u{e9}").action("ERASED")]).await;
    a.entries(3).await;
    a.wait_for("/journal/pending_erasures", |count| count == 0).await;
    for site in [&a, &b] {
        assert_eq!(served(site).await, ["other", "s\u{e9}"]);
    }
    a.assert_journal_lacks(&["secret".into()]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn an_admin_steers_a_stage_through_any_node() {
    let hook = Receiver::start().await;
    let sink = format!("[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = '{}'\nnode = 'b'\n", hook.url);
    let mut a = first(&sink.replace("'b'", "'a'")).await;
    a.reconfigure(&format!("{ROUTES}{sink}")).await;
    assert_has(a.wait_for("/sinks/hook/error", Value::is_string).await, &["waits for the node \"b\""]);
    let b = joining(&a, &sink).await;
    a.db.insert([Row::new("one")]).await;
    a.delivered("hook", 1).await;

    a.ok(&["pause", "hook"]);
    assert_eq!(b.get("/admin/status").await["sinks"]["hook"]["state"], "paused");
    a.db.insert([Row::new("two")]).await;
    a.entries(2).await;
    assert_eq!(hook.messages().len(), 1);
    a.ok(&["resume", "hook"]);
    a.delivered("hook", 2).await;
    a.ok(&["seek", "hook", "0"]);
    assert_eq!(uuids(&hook.entries(4).await), ["one", "two", "one", "two"]);

    assert_eq!(a.get("/admin/status").await["nodes"]["b"]["differs"], json!([]));
    b.write("plugins/match.wasm", wasm::tagging("mine"));
    b.reconfigure(&format!("expose = ['x']\n{ROUTES}{sink}")).await;
    a.wait_for("/nodes/b/differs", |differs| *differs == json!(["[routes.main]", "plugin \"match\""])).await;
    assert_has(a.ok(&["status"]), &["node", "on b", "differs from the node that answers in [routes.main]"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn a_journal_that_is_cut_off_or_silent_loses_nothing_and_needs_no_restart() {
    let mut site = Site::on(Engine::Postgres, "").await;
    let proxy = Proxy::to(&new_journal(&site).await);
    site.journal = Some(proxy.url.clone());
    site.configure("");
    site.start().await;
    for (count, link, said) in
        [(1, Link::Down, "cannot write to the journal"), (2, Link::Silent, "did not answer within")]
    {
        proxy.set(link);
        site.db.insert([Row::new("r")]).await;
        site.wait_for_log(said).await;
        assert_eq!(site.db.rows_left().await, 1);
        proxy.set(Link::Up);
        site.entries(count).await;
        site.db.wait_for_rows_left(0).await;
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn clients_notice_nothing_of_a_move_to_postgresql_and_back() {
    let mut site = Site::running(ROUTES).await;
    let unreadable = || Row::new("bad").raw("{");
    site.db.insert(Row::many(&numbered("r", 0..10)).into_iter().chain([unreadable(), unreadable()])).await;
    site.db.run("insert into feedweir_outbox (kind, action, uuid, attributes) values ('K' || char(0), 'A', 'nul', '{')").await;
    site.db.insert([unreadable()]).await;
    site.parked(4).await;
    site.ok(&["parked", "discard", "4"]);
    site.ok(&["mark", "set", "r9", "access"]);
    site.ok(&["seek", "reader", "4"]);
    site.ok(&["pause", "third"]);
    assert_has(site.ok(&["journal", "copy", "sqlite://backup.db"]), &["Copied", "backup.db"]);
    assert_has(site.fails(&["journal", "copy", "sqlite://backup.db"]), &["is not empty"]);

    let (mut client, postgres) = (site.feed("patient"), new_journal(&site).await);
    let looks = async |site: &Site| {
        let page = site.feed("patient").page(&site.url("/main/ws/atomfeed/patient/2")).await.unwrap().text;
        let paused = site.get("/admin/status").await["routes"]["third"]["state"].clone();
        json!([
            page,
            paused,
            site.get(READ).await,
            site.get("/admin/marks").await,
            site.get("/admin/parked").await
        ])
    };
    for (count, url) in [(10, postgres.as_str()), (11, "sqlite://back.db")] {
        client.entries(count).await;
        let before = looks(&site).await;
        site.stop().await;
        assert!(!site.ok(&["journal", "copy", url]).contains("feedweir:"));
        site.journal = Some(url.into());
        site.configure(ROUTES);
        site.start().await;
        assert_eq!(looks(&site).await, before);
        site.db.insert([Row::new("new"), unreadable()]).await;
        assert_eq!(site.parked(count - 6).await.last().unwrap()["id"], count - 5);
    }
    site.ok(&["mark", "lift", "r9", "access"]);
    assert_eq!(ids(&client.entries(12).await), each(&site.entries(12).await, "id"));
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn a_journal_that_has_gone_back_is_noticed_and_the_stages_start_from_what_it_has() {
    let mut site = first("").await;
    site.db.insert([Row::new("kept")]).await;
    site.delivered("archive", 1).await;
    site.stop().await;
    let name = site.journal.as_ref().unwrap().rsplit('/').next().unwrap().to_owned();
    site.db.run(&format!("create database {name}_behind template {name}")).await;
    site.start().await;
    site.db.insert(Row::many(&numbered("lost", 0..20))).await;
    site.delivered("archive", 21).await;
    site.db.wait_for_rows_left(0).await;

    site.db.run(&format!("drop database {name} with (force)")).await;
    site.db.run(&format!("alter database {name}_behind rename to {name}")).await;
    site.db.insert([Row::new("after")]).await;
    assert_eq!(site.entries(22).await[21]["uuid"], "after");
    assert_eq!(uuids(&site.events("reader", "").await), ["kept", "after"]);
    assert_has(site.ok(&["status"]), &["the journal has gone back"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn a_node_that_lacks_a_filters_line_leaves_the_route_to_the_others_until_it_is_resumed() {
    let mut a = first("").await;
    let mut b = joining(&a, "").await;
    b.top = "on_missing = 'hold'".into();
    b.reconfigure(&ROUTES.replace("filters = ['match']", "")).await;
    b.wait_for_log("it is held").await;
    a.wait_for("/routes/main", |route| route["node"] == "a" && route["state"] == "running").await;
    a.reconfigure(&ROUTES.replace("filters = ['match']", "")).await;
    a.wait_for_state("/routes/main", "paused").await;

    a.ok(&["resume", "main"]);
    a.stop().await;
    a.db.insert([Row::new("u")]).await;
    b.routed("main", 1).await;
}
