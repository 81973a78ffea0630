//! What feedweir knows of its clients and its outboxes, and what it saves on a bad link.

use reqwest::header::{ACCEPT_ENCODING, CONTENT_ENCODING, ETAG, IF_NONE_MATCH};

use crate::support::*;

/// The site `a` takes everything, in pages of ten. Gives its token.
async fn with_entries(count: usize, journal: &str) -> (Site, String) {
    let mut site = Site::new("").await;
    site.with_sites(&format!("[templates.all]\nsources = ['app']\nfeeds = 'feeds.json'\nfilters = []\natom.page_size = 10\n{journal}"));
    site.start().await;
    let token = site.json(&["site", "add", "a", "--template", "all"])["token"].as_str().unwrap().to_owned();
    site.db.insert(Row::many(&numbered("u", 0..count))).await;
    site.wait_for("/routes/a/entries", |entries| entries == count).await;
    (site, token)
}

async fn client(site: &Site) -> Value {
    site.get("/admin/status").await["clients"]["a"].clone()
}

#[tokio::test]
async fn a_clients_last_visit_and_how_far_behind_it_is_survive_a_restart() {
    let (mut site, token) = with_entries(25, "").await;
    assert_eq!(
        [&client(&site).await["behind"], &client(&site).await["last_seen"]],
        [&json!(25), &Value::Null]
    );
    assert_has(
        site.fails(&["status", "--check", "--silent", "1ms"]),
        &["site a: silent for", "since it was added"],
    );
    for (page, behind) in [("recent", 20), ("2", 10), ("1", 0), ("2", 5)] {
        assert_eq!(site.answer_to("a", page, &token).await, 200);
        assert_eq!(client(&site).await["behind"], behind, "{page}");
    }
    assert_has(site.fails(&["status", "--check", "--lag", "1ms"]), &["site a: behind by 5"]);
    let before = client(&site).await;
    site.stop().await;
    site.start().await;
    assert_eq!(
        [&client(&site).await["behind"], &client(&site).await["last_seen"]],
        [&json!(5), &before["last_seen"]]
    );
    assert_eq!(site.json(&["site", "list"])["sites"][0]["behind"], 5);
    let metrics = site.admin(reqwest::Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert_has(
        metrics,
        &[
            "feedweir_client_behind_entries{client=\"a\"} 5",
            "feedweir_client_last_seen_timestamp_seconds{client=\"a\"}",
        ],
    );

    site.answer_to("a", "3", &token).await;
    site.db.insert([Row::new("late")]).await;
    site.wait_for("/clients/a/behind", |behind| behind == 1).await;
}

#[tokio::test]
async fn a_readers_client_is_as_far_behind_as_its_reader() {
    let more = "[readers.r]\nroute = 'a'\n[clients.r]\ntoken = 'r'\nscopes = ['reader:r']";
    let (site, _) = with_entries(3, "").await;
    site.reload(|site| site.write("sites/r.toml", more)).await;
    let ack = site.request(reqwest::Method::POST, "/extensions/v1/admin/outbox/r/ack").bearer_auth("r");
    assert_eq!(ack.json(&json!({"last_seq": 1})).send().await.unwrap().status(), 204);
    let client = &site.get("/admin/status").await["clients"]["r"];
    assert!(client["behind"] == 2 && client["last_seen"].is_string() && client["site"] == false, "{client}");
}

#[tokio::test]
async fn polls_that_find_nothing_new_write_nothing_to_a_sqlite_journal() {
    let (mut site, token) = with_entries(1, "").await;
    let mut journal =
        Database::connect(Engine::Sqlite, &format!("sqlite://{}", site.path("feedweir.db").display())).await;
    let saved = "select coalesce(max(last_seen), 0) from client_visits where client = 'a'";
    site.answer_to("a", "1", &token).await;
    let first = eventually("the first visit", async || {
        Some(journal.number(saved).await).filter(|at| *at > 0).ok_or_else(String::new)
    })
    .await;
    for page in ["1", "recent"].repeat(10) {
        site.answer_to("a", page, &token).await;
    }
    // Another client's first visit is saved, and the polls are not saved with it.
    let other = site.add_site("b", "catchment.pattern=B");
    site.answer_to("b", "1", &other).await;
    let of_other = saved.replace("'a'", "'b'");
    eventually("the other's visit", async || {
        (journal.number(&of_other).await > 0).then_some(()).ok_or_else(String::new)
    })
    .await;
    assert_eq!(journal.number(saved).await, first);
    site.kill();
    site.start().await;
    assert!(client(&site).await["last_seen"].is_string() && client(&site).await["behind"] == 0);
}

#[tokio::test]
async fn a_site_holds_back_pruning_from_the_page_that_it_last_asked_for() {
    let (site, token) = with_entries(35, "[journal]\nentry_retention = '10ms'").await;
    site.wait_for("/journal/entries_held_by", |holders| *holders == json!(["site:a"])).await;
    assert_eq!(site.answer_to("a", "1", site::ADMIN_TOKEN).await, 200);
    assert_eq!(site.answer_to("a", "3", &token).await, 200);
    let is_pruned = async || {
        (site.answer_to("a", "2", site::ADMIN_TOKEN).await == 404).then_some(()).ok_or_else(String::new)
    };
    eventually("pruning", is_pruned).await;
    assert_eq!(
        [site.answer_to("a", "3", &token).await, client(&site).await["behind"].as_u64().unwrap() as u16],
        [200, 5]
    );
    assert_has(site.ok(&["status"]), &["old entries are not pruned yet because of site:a"]);
}

#[tokio::test]
async fn one_look_at_one_category_does_not_cost_a_site_the_others() {
    // The retention is longer than one request takes, or that request would count as a long stay.
    let (site, token) = with_entries(25, "[journal]\nentry_retention = '2s'").await;
    let look = async |page: &str| {
        let asked = site.anonymous(&format!("/a/ws/atomfeed/erasure/{page}")).bearer_auth(&token);
        assert_eq!(asked.send().await.unwrap().status(), 200);
    };
    let first_page = async || site.answer_to("a", "1", site::ADMIN_TOKEN).await;
    look("recent").await;
    // Another site's first page is pruned by a round that has seen that look.
    let other = site.json(&["site", "add", "b", "--template", "all"])["token"].as_str().unwrap().to_owned();
    let mut application = site.db.session().await;
    application.insert(Row::many(&numbered("v", 0..25))).await;
    site.wait_for("/routes/b/entries", |entries| entries.as_u64() >= Some(25)).await;
    site.answer_to("b", "3", &other).await;
    eventually("pruning", async || {
        (site.answer_to("b", "1", site::ADMIN_TOKEN).await == 404).then_some(()).ok_or_else(String::new)
    })
    .await;
    assert_eq!(first_page().await, 200);

    // It has now been coming for longer than the retention, and has never asked for `all`.
    application.insert([Row::new("nobody").action("ERASED")]).await;
    site.wait_for("/routes/a/entries", |entries| entries == 51).await;
    look("1").await;
    eventually("pruning", async || (first_page().await == 404).then_some(()).ok_or_else(String::new)).await;
}

#[tokio::test]
async fn a_category_that_is_not_published_and_a_refused_token_are_warned_of() {
    let (site, token) = with_entries(1, "").await;
    for category in ["Allergy", "allergy", "erasure", "ALL"] {
        let asked = site.anonymous(&format!("/a/ws/atomfeed/{category}/recent")).bearer_auth(&token);
        assert_eq!(asked.send().await.unwrap().status(), 200);
    }
    let warning = "it asks for \"allergy\", which route \"a\" does not publish";
    assert_eq!(site.fails(&["status", "--check"]), format!("site a: {warning}\n"));
    for _ in 0..20 {
        assert_eq!(site.answer_to("a", "recent", "a-guess").await, 401);
    }
    let feeds =
        ["all", "allergy"].map(|category| json!({"kind": category, "enabled": true, "category": category}));
    site.reload(|site| site.write("feeds.json", json!({"feedConfigurations": feeds}).to_string())).await;
    assert!(client(&site).await["warning"].is_null());
    let log = site.log();
    assert_eq!(
        [
            log.matches("does not publish").count(),
            log.matches("is refused for /a/ws/atomfeed/all/recent: no client has it").count()
        ],
        [1, 5]
    );
    assert!(!log.contains("a-guess"));
}

on!(an_outboxs_depth_is_known_while_its_source_is_paused);
async fn an_outboxs_depth_is_known_while_its_source_is_paused(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.start().await;
    site.ok(&["pause", "source:app"]);
    site.wait_for("/sources/app/waiting", |rows| rows == 0).await;
    site.db.insert(Row::many(&numbered("u", 0..3))).await;
    site.wait_for("/sources/app/waiting", |rows| rows == 3).await;
    assert_has(site.ok(&["status"]), &["paused", "waiting 3"]);
    site.db.insert(Row::many(&numbered("v", 0..10_500))).await;
    site.wait_for("/sources/app/waiting", |rows| rows == 10_503).await;
    site.db.run("delete from feedweir_outbox where id > 3").await;
    site.ok(&["resume", "source:app"]);
    site.wait_for("/sources/app/waiting", |rows| rows == 0).await;
    site.db.run("drop table feedweir_outbox").await;
    site.wait_for("/sources/app", |source| source["state"] == "retrying" && source["waiting"].is_null())
        .await;
}

#[tokio::test]
async fn a_page_comes_packed_and_not_again_until_it_changes() {
    let (mut site, token) = with_entries(11, "").await;
    let plain = site::http().no_gzip().build().unwrap();
    let ask =
        |site: &Site, page: &str| plain.get(site.url(&format!("/a/ws/atomfeed/{page}"))).bearer_auth(&token);
    let (whole, packed) = (
        ask(&site, "all/1").send().await.unwrap(),
        ask(&site, "all/1").header(ACCEPT_ENCODING, "gzip").send().await.unwrap(),
    );
    assert_eq!(
        (whole.headers().get(CONTENT_ENCODING), packed.headers()[CONTENT_ENCODING].to_str().unwrap()),
        (None, "gzip")
    );
    let (mut tag, text) = (whole.headers()[ETAG].clone(), whole.text().await.unwrap());
    assert!(packed.bytes().await.unwrap().len() < text.len() / 4);
    assert_eq!(site.page_of("a", "1", &token).send().await.unwrap().text().await.unwrap(), text);

    for change in ["mark", "erasure"] {
        let same = ask(&site, "all/1").header(IF_NONE_MATCH, &tag).send().await.unwrap();
        assert_eq!((same.status().as_u16(), same.text().await.unwrap()), (304, String::new()));
        if change == "mark" {
            site.ok(&["mark", "set", "u1", "access"]);
        } else {
            site.db.insert([Row::new("u2").action("ERASED")]).await;
            site.wait_for("/routes/a/entries", |entries| entries == 12).await;
        }
        let changed = ask(&site, "all/1").header(IF_NONE_MATCH, &tag).send().await.unwrap();
        assert_eq!(changed.status(), 200, "{change}");
        tag = changed.headers()[ETAG].clone();
    }
    let with_wrong_token = site.page_of("a", "1", "wrong").header(IF_NONE_MATCH, &tag);
    assert_eq!(with_wrong_token.send().await.unwrap().status(), 401);
}

#[tokio::test]
async fn the_atom_client_asks_for_packed_pages_and_only_if_they_have_changed() {
    let (mut parent, token) = with_entries(3, "").await;
    let (listener, asked) = (
        tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap(),
        std::sync::Arc::new(std::sync::Mutex::new(Vec::new())),
    );
    let mut child = Site::bare(Engine::Sqlite).await;
    child.source_type = "atom";
    child.source = format!(
        "url = 'http://{}/a/ws/atomfeed/all/recent'\npoll_interval = '20ms'\nauth.bearer = '{token}'",
        listener.local_addr().unwrap()
    );
    let (address, replies) = (parent.address, asked.clone());
    // It passes the bytes on, and keeps the parent's.
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let ((mut from_client, mut to_client), replies) = (client.into_split(), replies.clone());
            let (mut from_parent, mut to_parent) =
                tokio::net::TcpStream::connect(address).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_parent).await });
            tokio::spawn(async move {
                use tokio::io::{AsyncReadExt, AsyncWriteExt};
                let mut bytes = Vec::new();
                while from_parent.read_buf(&mut bytes).await.is_ok_and(|count| count > 0)
                    && to_client.write_all(&bytes).await.is_ok()
                {
                    replies.lock().unwrap().append(&mut bytes);
                }
            });
        }
    });
    child.configure("");
    child.start().await;
    child.entries(3).await;
    let replies = || String::from_utf8_lossy(&asked.lock().unwrap()).into_owned();
    eventually("a 304", async || {
        (replies().matches("304 Not Modified").count() > 3).then_some(()).ok_or_else(replies)
    })
    .await;
    parent.db.insert([Row::new("late")]).await;
    child.entries(4).await;
    assert!(replies().contains("content-encoding: gzip") && !replies().contains("<entry>"));
}
