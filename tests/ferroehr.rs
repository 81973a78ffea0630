//! The `ferroehr` source, against a double.

use std::time::Duration;

use crate::support::ferroehr::*;
use crate::support::site::{ADMIN_TOKEN, uuids_and_actions};
use crate::support::*;

fn ids(numbers: impl IntoIterator<Item = u64>) -> Vec<String> {
    numbers.into_iter().map(id).collect()
}

#[tokio::test]
async fn each_version_is_an_event_with_the_envelopes_fields() {
    let (cdr, site) = Cdr::running(
        "expose = ['template_id', 'change_type', 'sys_version', 'ehr_id', 'archetype', 'later']",
    )
    .await;
    let mut branch = version(5, "COMPOSITION", "250", Some("Signes vitaux é.v1"));
    (branch["sys_version"], branch["archetype"], branch["change_type"]) = (7.into(), "a".into(), 250.into());
    cdr.lock()
        .commit(Some(1), [version(2, "EHR_STATUS", "249", None), version(3, "EHR_ACCESS", "249", None)]);
    cdr.lock().commit(
        Some(1),
        [version(4, "COMPOSITION", "523", None), version(4, "COMPOSITION", "666", None), branch],
    );
    cdr.lock().outboxes[CLINICAL].rows[1]["later"] = json!({"a": 1});
    site.entries(5).await;
    cdr.lock().commit(None, [version(6, "PERSON", "249", None)]);

    let entries = site.entries(6).await;
    assert_eq!(each(&entries, "action"), ["CREATED", "CREATED", "DELETED", "UPDATED", "UPDATED", "CREATED"]);
    assert_eq!(
        (uuids(&entries), each(&entries, "subject")),
        (ids([2, 3, 4, 4, 5, 6]), ids([1, 1, 1, 1, 1, 6]))
    );
    assert_eq!([&entries[0]["kind"], &entries[0]["time"]], ["EHR_STATUS", "2026-11-02T09:15:58.500000Z"]);
    let attributes = json!({"template_id": "Signes vitaux é.v1", "change_type": "250", "sys_version": "7", "ehr_id": id(1), "archetype": "a", "later": "{\"a\":1}"});
    assert_eq!(entries[4]["attributes"], attributes);
    assert_eq!(site.envelopes("").await[1]["later"], json!({"a": 1}));
}

#[tokio::test]
async fn the_preset_gives_a_filtered_stream_with_links_and_passes_an_erasure_on() {
    let cdr = Cdr::start().await;
    let mut site = Site::bare(Engine::Sqlite).await;
    site.ok(&["init", "--preset", "ferroehr"]);
    site.ok(&["check"]);
    let config = site
        .read("feedweir.toml")
        .replace("http://127.0.0.1:8080", &cdr.url)
        .replace("127.0.0.1:8470", &site.address.to_string());
    let config = config
        .replace("allow = []", "allow = [{ template_id = 'vital*' }]")
        .replace("# system_id", "system_id");
    let ours = format!(
        "[clients.tests]\ntoken = '{ADMIN_TOKEN}'\nscopes = ['admin']\n[readers.bridge]\nroute = 'main'\nformat = 'ferroehr'"
    );
    site.write("feedweir.toml", config + &ours);
    let notes = |vo| version(vo, "COMPOSITION", "249", Some("notes"));
    let mixed = cdr.lock().commit(Some(1), [notes(2), composition(3), notes(4), composition(5)]);
    cdr.lock().commit(Some(1), [notes(6)]);
    site.start().await;
    cdr.settle(&site).await;

    let read = site.envelopes("").await;
    let api = format!("{}/ferroehr/rest/openehr/v1/ehr/{}", cdr.url, id(1));
    let with_links = |vo| {
        let mut passed = composition(vo);
        let contribution = format!("{api}/contribution/{}", mixed["contribution_id"].as_str().unwrap());
        passed["links"] = json!({"rest": format!("{api}/composition/{}::cdr.example::1", id(vo)), "contribution": contribution});
        passed
    };
    assert_eq!((read.len(), &read[0]["versions"]), (1, &json!([with_links(3), with_links(5)])));
    assert_eq!(site.ack("bridge", "", &read[0]["seq"]).await, 204);

    cdr.lock().erase_ehr(1);
    let tombstone = json!({"seq": 3, "event": "erase", "ehr_id": id(1), "versions": [{"kind": "EHR", "change_type": "erase", "links": {}}]});
    assert_eq!(site.envelopes("?wait=60").await, std::slice::from_ref(&tombstone));
    assert_eq!(site.events("consumer", "").await, [tombstone]);
    site.wait_for("/journal/pending_erasures", |pending| pending == 0).await;
    site.assert_journal_lacks(&[ids(2..=6), vec!["vital_signs".into(), id(900_001)]].concat());
}

#[tokio::test]
async fn openehr_gives_each_kind_its_url() {
    let cdr = Cdr::start().await;
    let mut site = cdr
        .site(
            "feeds = 'feeds.json'\n[plugins.openehr]\nsettings = { api = '/api/', extensions = '/ext' }
             [routes.exact]\nsources = ['app']\nfeeds = 'feeds.json'\nsettings.openehr.system_id = 'a b'
             [sinks.exact]\nroute = 'exact'\ntype = 'file'\npath = 'exact.jsonl'",
        )
        .await;
    site.write("feeds.json", include_str!("../config/ferroehr/feeds.json"));
    let on_branch = |kind| {
        let mut version = version(2, kind, "251", None);
        version["version_tree_id"] = "2.1.1".into();
        version
    };
    cdr.lock()
        .commit(Some(1), ["COMPOSITION", "EHR_STATUS", "FOLDER", "EHR_ACCESS", "NEW_KIND"].map(on_branch));
    cdr.lock().commit(None, ["ORGANISATION", "PARTY_RELATIONSHIP"].map(on_branch));
    site.start().await;

    let short = |link: &Value| {
        link.as_str()
            .unwrap_or("none")
            .replace(&id(1), "E")
            .replace(&id(2), "V")
            .replace("::a%20b::2.1.1", "!")
    };
    let links = |entries: &[Value], name: &str| {
        entries.iter().map(|entry| short(&entry["links"][name])).collect::<Vec<_>>().join(" ")
    };
    let (latest, exact) = (site.entries(7).await, site.lines("exact.jsonl", 7).await);
    assert_eq!(
        links(&latest, "rest"),
        "/api/ehr/E/composition/V /api/ehr/E/ehr_status /api/ehr/E/directory /ext/ehr/E/ehr_access none \
         /api/demographic/organisation/V /ext/demographic/party_relationship/V"
    );
    assert_eq!(
        links(&exact, "rest"),
        "/api/ehr/E/composition/V! /api/ehr/E/ehr_status/V! /api/ehr/E/directory/V! /ext/ehr/E/ehr_access/V! none \
         /api/demographic/organisation/V! /ext/demographic/party_relationship/V!"
    );
    let contributions =
        format!("/api/ehr/E/contribution/{} /api/demographic/contribution/{}", id(900_001), id(900_002));
    assert_eq!(links(&exact[4..6], "contribution"), contributions);
}

#[tokio::test]
async fn a_large_import_stays_one_envelope() {
    let (cdr, site) = Cdr::running("").await;
    cdr.lock().commit(Some(1), (0..7000).map(|number| composition(10 + number / 2)));
    let read = site.envelopes("?wait=60&limit=1").await;
    assert_eq!((&read[0]["seq"], read[0]["versions"].as_array().unwrap().len()), (&json!(7000), 7000));
}

#[tokio::test]
async fn a_commit_is_parked_and_retried_whole() {
    let (cdr, site) = Cdr::running("filters = ['puppet']").await;
    let mut bad = composition(3);
    bad["trick"] = "error".into();
    cdr.lock().commit(Some(1), [composition(2), bad, composition(4)]);
    cdr.lock().commit(Some(1), [version(2, "COMPOSITION", "251", None)]);
    assert_eq!(uuids_and_actions(&site.entries(1).await), [format!("{} UPDATED", id(2))]);
    site.parked(1).await;

    site.reconfigure("").await;
    site.ok(&["parked", "retry", "--all"]);
    assert_eq!(uuids(&site.entries(4).await), ids([2, 2, 3, 4]));
    assert_eq!(site.envelopes("").await[1]["versions"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn an_event_that_cannot_be_read_is_parked_whole_and_blocks_nothing() {
    let cdr = Cdr::start().await;
    let faults = [
        ("/versions", json!([]), "no `versions`"),
        ("/versions/1/vo_id", json!("7"), "`vo_id` is not a UUID"),
        ("/versions/1/sys_version", Value::Null, "no `sys_version`"),
        ("/versions/1/kind", json!(5), "no `kind`"),
        ("/versions/1/template_id", json!("x".repeat(MIB)), "1 MiB"),
        ("/contribution_id", Value::Null, "no `contribution_id`"),
        ("/committed_at", json!("yesterday"), "not a time"),
    ];
    for (pointer, value, _) in &faults {
        let mut server = cdr.lock();
        server.commit(Some(1), [composition(2), composition(3)]);
        *server.outboxes[CLINICAL].rows.last_mut().unwrap().pointer_mut(pointer).unwrap() = value.clone();
    }
    cdr.lock().commit(Some(1), [composition(4)]);
    let unknown = cdr.lock().append(CLINICAL, json!({"event": "merge", "versions": [composition(5)]}));
    let mut site = cdr.site("").await;
    site.start().await;
    cdr.settle(&site).await;

    assert_eq!(firsts(&site.envelopes("").await), [4]);
    site.parked(8)
        .await
        .iter()
        .zip(&faults)
        .for_each(|(item, (_, _, cause))| assert_has(&item["error"], &[cause]));
    let kept =
        site.get("/admin/parked/8").await["item"]["envelope"].as_str().unwrap().parse::<Value>().unwrap();
    assert_eq!(kept, unknown);
    assert_has(site.ok(&["parked", "retry", "--all"]), &["Still parked: 8"]);
}

#[tokio::test]
async fn a_refusal_or_a_bad_page_is_reported_and_loses_nothing() {
    let cdr = Cdr::start().await;
    let mut site = cdr.site("").await;
    site.source += "\ntimeout = '3s'";
    site.configure("");
    site.start().await;
    let deep = |levels: usize| {
        format!(
            r#"{{"reader": "feedweir", "events": [], "x": {}{}}}"#,
            "[".repeat(levels - 1),
            "]".repeat(levels - 1)
        )
    };
    cdr.lock().read_faults.push_back(Fault::Body(deep(64)));
    cdr.wait("a read", |server| server.read_faults.is_empty()).await;
    let faults = [
        (Fault::Status(401, None), "the credentials in `auth` are refused"),
        (Fault::Status(403, None), "lacks the scope"),
        (Fault::Status(404, None), "names no reader \"feedweir\""),
        (Fault::Status(408, None), "408 Request Timeout: the double says no"),
        (Fault::Hang, "did not answer within 3s"),
        (Fault::Body("<html>Sign in</html>".into()), "not a page of a change feed"),
        (Fault::Body(deep(65)), "deeper than the limit of 64"),
    ];
    for (index, (fault, cause)) in faults.into_iter().enumerate() {
        assert!(!site.log().contains(cause));
        cdr.lock().read_faults.push_back(fault);
        cdr.lock().commit(Some(1), [composition(index as u64)]);
        site.wait_for_log(cause).await;
        site.entries(index + 1).await;
        site.wait_for_state("/sources/app", "running").await;
    }
    cdr.lock().read_faults.push_back(Fault::Body(" ".repeat(64 * MIB + 1)));
    site.wait_for("/sources/app/warning", |warning| {
        warning.to_string().contains("larger than the limit of 64 MiB")
    })
    .await;
}

#[tokio::test]
async fn retry_after_is_obeyed_and_an_idle_feed_is_polled_ever_more_gently() {
    let cdr = Cdr::start().await;
    let mut site = cdr.site("").await;
    site.source = site.source.replace("50ms", "1s");
    site.configure("");
    cdr.lock().read_faults.extend([Fault::Status(429, Some(2)), Fault::Status(503, Some(1))]);
    site.start().await;
    site.wait_for_log("it answered 429").await;
    cdr.wait("six reads", |server| server.reads.len() >= 6).await;
    let reads = cdr.lock().reads.clone();
    for (pair, least) in reads.windows(2).zip([2000, 1000, 250, 500, 1000]) {
        assert!(pair[1] - pair[0] >= Duration::from_millis(least), "{reads:?}");
    }
    assert!(cdr.lock().acks.is_empty());
}

#[tokio::test]
async fn a_page_that_is_read_twice_is_journalled_once() {
    let cdr = Cdr::start().await;
    let mut site = cdr.site("").await;
    site.source += "\ntimeout = '2s'";
    site.configure("");
    // Between the read and the acknowledgement: a kill, then a refusal, then a reply that is lost.
    cdr.lock().ack_faults.extend([Fault::Hang, Fault::Status(503, None), Fault::LostReply]);
    cdr.lock().hidden.insert(id(2));
    (1..=3).for_each(|ehr| drop(cdr.lock().commit(Some(ehr), [composition(10 + ehr)])));
    cdr.lock().erase_ehr(9);
    site.spawn(&["run"]);
    cdr.wait("an acknowledgement", |server| server.acks.len() == 1).await;
    site.kill();
    cdr.lock().hidden.clear();
    site.start().await;
    cdr.drained().await;
    cdr.lock().commit(Some(1), [composition(14)]);
    cdr.settle(&site).await;

    let mut read = firsts(&site.envelopes("").await);
    read.sort_unstable();
    assert_eq!((read, cdr.lock().acks.clone()), (vec![9, 11, 12, 13, 14], vec![4, 4, 4, 5]));
}

#[tokio::test]
async fn a_rival_reader_is_reported() {
    let (cdr, site) = Cdr::running("").await;
    cdr.lock().ack_faults.push_back(Fault::Rival);
    cdr.lock().commit(Some(1), [composition(2)]);
    assert_has(
        site.wait_for("/sources/app/warning", Value::is_string).await,
        &["409", "another program reads"],
    );
    cdr.lock().commit(Some(1), [composition(3)]);
    assert_eq!(uuids(&site.entries(2).await), ids([2, 3]));
    assert_has(site.ok(&["status"]), &["another program reads"]);
}

#[tokio::test]
async fn after_a_restore_no_new_commit_is_skipped_and_no_old_one_repeated() {
    let (cdr, site) = Cdr::running("").await;
    cdr.lock().commit(Some(1), [composition(11)]);
    let backup = Outbox { cursor: 0, ..cdr.lock().outboxes[CLINICAL].clone() };
    cdr.lock().commit(Some(1), [composition(12)]);
    cdr.lock().erase_ehr(7);
    cdr.settle(&site).await;

    // First while feedweir is not looking: seq 2 and 3 are new, though 3 looks exactly as it did.
    {
        let mut server = cdr.lock();
        server.outboxes[CLINICAL] = backup.clone();
        server.commit(Some(1), [composition(13)]);
        server.erase_ehr(7);
    }
    cdr.settle(&site).await;
    assert_has(
        site.wait_for("/sources/app/warning", Value::is_string).await,
        &["went back to seq 1 after seq 3", "restored"],
    );

    // Then between a read and its acknowledgement.
    cdr.lock().ack_faults.push_back(Fault::Restore(backup));
    cdr.lock().commit(Some(1), [composition(14)]);
    site.wait_for_log("409 Conflict").await;
    cdr.lock().commit(Some(1), [composition(15)]);
    cdr.settle(&site).await;
    let mut read = firsts(&site.envelopes("").await);
    read.sort_unstable();
    assert_eq!(read, [7, 7, 11, 12, 13, 14, 15]);
}

#[tokio::test]
async fn bearer_basic_and_oauth2_sign_in_and_a_token_is_renewed() {
    let cdr = Cdr::start().await;
    let mut site = cdr.site("").await;
    let source = site.source.clone();
    site.start().await;
    let oauth2 = |secret| {
        format!(
            "oauth2 = {{ token_endpoint = '{}/token', client_id = 'weir', client_secret = '{secret}', scope = '__ferroehr.outbox' }}",
            cdr.url
        )
    };
    let mut sign_in = async |auth: &str, expected: &str| {
        cdr.lock().authorization = Some(expected.into());
        site.source = format!("{source}\nauth = {{ {auth} }}");
        site.reconfigure("").await;
        cdr.lock().commit(Some(1), [composition(2)]);
    };
    sign_in("bearer = 'abc'", "Bearer abc").await;
    cdr.drained().await;
    sign_in("basic = { username = 'u', password = 'p' }", "Basic dTpw").await;
    cdr.drained().await;
    cdr.lock().token_lifetime = 3600;
    sign_in(&oauth2("s:/1"), "none yet").await;
    cdr.drained().await;
    assert_eq!(cdr.lock().tokens_given, 1);

    // Revoked in mid-run, and then short-lived.
    cdr.lock().token_lifetime = 1;
    cdr.lock().authorization = Some("revoked".into());
    cdr.wait("new tokens", |server| server.tokens_given >= 3).await;
    sign_in(&oauth2("wrong-secret"), "none").await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["cannot get a token", "401"]);
    assert!(!site.log().contains("wrong-secret") && !site.log().contains("token-"));
}

#[tokio::test]
async fn one_feedweir_is_the_source_of_another() {
    let (cdr, first) = Cdr::running("").await;
    first.write(
        "feeds.json",
        json!({"feedConfigurations": [{"kind": "*", "enabled": true, "linkTemplates": {"rest": "/{uuid}"}}]})
            .to_string(),
    );
    first.reconfigure("feeds = 'feeds.json'").await;
    let mut second = cdr.site("").await;
    second.source = format!(
        "url = '{}'\nreader = 'bridge'\npoll_interval = '50ms'\nauth.bearer = '{ADMIN_TOKEN}'",
        first.url("/extensions/v1")
    );
    second.configure("");
    second.start().await;
    cdr.lock().commit(Some(1), [composition(2), composition(3)]);
    second.entries(2).await;
    cdr.lock().commit(None, [version(4, "PERSON", "249", None)]);
    cdr.lock().commit(None, [version(5, "PARTY_RELATIONSHIP", "249", None)]);
    assert_eq!(second.entries(4).await[2]["links"], json!({"rest": format!("/{}", id(4))}));
    assert_eq!(second.envelopes("").await[0]["contribution_id"], id(900_001));

    cdr.lock().erase_party(4, 5);
    assert_eq!(
        uuids_and_actions(&second.entries(6).await[4..]),
        [4, 5].map(|vo| format!("{} ERASED", id(vo)))
    );
    let party = second.envelopes("?domain=party").await;
    assert_eq!(
        (party.len(), &party[0]["vo_id"], party[0]["versions"].as_array().unwrap().len()),
        (1, &json!(id(4)), 2)
    );
    first.wait_for("/readers/bridge/lag", |lag| lag == 0).await;
}

#[tokio::test]
async fn format_ferroehr_is_refused_on_a_route_with_another_source() {
    let site = Site::new("").await;
    site.configure("[readers.r]\nroute = 'main'\nformat = 'ferroehr'");
    assert_has(site.fails(&["check"]), &["readers.r.format is for routes fed by FerroEHR alone"]);
}
