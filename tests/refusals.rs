//! Whose fault is a refusal? The rule is that of every sink, and a webhook shows it.

use axum::response::IntoResponse;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::receiver::{Receiver, status};
use crate::support::*;

fn hook(url: &str, more: &str) -> String {
    format!("expose = ['note']\n[sinks.hook]\nroute = 'main'\ntype = 'webhook'\nurl = '{url}'\n{more}\n")
}

async fn running(more: &str) -> (Receiver, Site) {
    let receiver = Receiver::start().await;
    let site = Site::running(&hook(&receiver.url, more)).await;
    (receiver, site)
}

#[tokio::test]
async fn a_receiver_that_answers_400_to_everything_is_waited_for_and_gets_all_in_order() {
    for batch in ["", "batch = 10"] {
        let (receiver, mut site) = running(batch).await;
        // It recovers when the first entry is tried after the look ahead has reached the last.
        let (mut has_seen_last, mut is_well) = (false, false);
        receiver.answer(move |body| {
            is_well |= has_seen_last && body.contains("\"r0\"");
            has_seen_last |= body.contains("\"r29\"");
            if is_well { status(204) } else { (status(400).status(), "wrong signature").into_response() }
        });
        site.db.insert(Row::many(&numbered("r", 0..30))).await;
        site.delivered("hook", 30).await;
        assert_eq!(uuids(&receiver.entries(30).await), numbered("r", 0..30));
        let sink = site.wait_for("/sinks/hook", |sink| sink["state"] == "running").await;
        assert!(sink["parked"] == 0 && sink["stuck_at"].is_null(), "{sink}");
        assert_has(&sink["last_error"]["error"], &["(seq 1)", "400", "wrong signature"]);
    }
}

#[tokio::test]
async fn a_bad_entry_waits_for_evidence_and_its_reason_is_kept_whatever_its_form() {
    let (receiver, mut site) = running("").await;
    let reasons = [
        ("no such ward\r\n".to_owned(), "422 Unprocessable Entity: no such ward"),
        (r#"{"errors": [{"field": "dob"}], "message": "invalid"}"#.into(), "dob"),
        (r#"<error><text>too old</text></error>"#.into(), "too old"),
        (format!("begins {}", "x".repeat(500_000)), "begins xxx"),
    ];
    for (index, (body, expected)) in reasons.into_iter().enumerate() {
        receiver.answer(move |sent| {
            if sent.contains("\"bad\"") {
                (status(422).status(), body.clone()).into_response()
            } else {
                status(204)
            }
        });
        site.db.insert([Row::new("bad")]).await;
        let sink = site.wait_for("/sinks/hook", |sink| sink["state"] == "retrying").await;
        assert!(sink["parked"] == index && sink["stuck_at"] == 2 * index + 1, "{sink}");
        site.db.insert([Row::new("good")]).await;
        site.delivered("hook", 2 * index + 2).await;
        let error = site.parked(index + 1).await[index]["error"].to_string();
        assert!(error.contains(expected) && error.len() < 1200, "{error}");
    }
    assert_eq!(receiver.messages().len(), 4);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn an_entry_that_gets_a_500_for_ever_is_named_and_one_command_parks_it() {
    let (receiver, mut site) = running("batch = 8").await;
    assert_has(site.fails(&["park", "hook"]), &["stuck at no entry"]);
    receiver
        .answer(|body| status(if body.contains("\"r3\"") || body.contains("\"r9\"") { 500 } else { 204 }));
    site.db.insert(Row::many(&numbered("r", 0..12))).await;
    let entries = site.entries(12).await;
    for (seq, command) in [(4, &["park", "hook", "4"][..]), (10, &["park", "hook"])] {
        let error = site
            .wait_for("/sinks/hook/error", |error| {
                error.to_string().contains(&format!("feedweir park hook {seq}"))
            })
            .await;
        assert_has(error, &[entries[seq - 1]["id"].as_str().unwrap(), "500"]);
        assert_has(site.fails(&["park", "hook", "2"]), &["nothing was parked", &format!("is at seq {seq}")]);
        site.ok(command);
    }
    site.delivered("hook", 12).await;
    assert_eq!(
        (uuids(&site.parked(2).await), receiver.messages().len()),
        (vec!["r3".into(), "r9".into()], 10)
    );

    // A retry that fails again holds nothing up, and each item's own fate is told.
    receiver.answer(|body| status(if body.contains("\"r9\"") { 500 } else { 204 }));
    assert_has(site.ok(&["parked", "retry", "2"]), &["Item 2 failed again", "500"]);
    assert_eq!(site.ok(&["parked", "retry", "1"]), "Item 1 went through, and is no longer parked.\n");
    site.wait_for_state("/sinks/hook", "running").await;
}

#[tokio::test]
async fn a_server_that_hangs_up_on_a_large_body_stops_no_other_entry() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut site = Site::running(&hook(&format!("http://{}", listener.local_addr().unwrap()), "")).await;
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let (mut request, mut part) = (Vec::new(), [0; 1024]);
            while request.len() < 4096 && !request.ends_with(b"}") {
                let Ok(count @ 1..) = stream.read(&mut part).await else { break };
                request.extend(&part[..count]);
            }
            if request.len() < 4096 {
                let _ = stream.write_all(b"HTTP/1.1 204 No Content\r\nconnection: close\r\n\r\n").await;
            }
        }
    });
    site.db.insert([Row::new("large").with(json!({"note": "x".repeat(500_000)})), Row::new("small")]).await;
    site.delivered("hook", 2).await;
    assert_eq!(uuids(&site.parked(1).await), ["large"]);
}

/// Returns each accepted post's `seq`, as a receiver that drops repeats by `webhook-id` takes them.
fn taken(receiver: &Receiver) -> Vec<i64> {
    let mut seen = std::collections::HashSet::new();
    let posts = receiver
        .posts()
        .into_iter()
        .filter(|post| post.status < 300 && seen.insert(post.headers["webhook-id"].clone()));
    posts.map(|post| serde_json::from_str::<Value>(&post.body).unwrap()["seq"].as_i64().unwrap()).collect()
}

fn changes(actions: &[&str]) -> Vec<Row> {
    actions.iter().map(|action| Row::new("x").action(action)).collect()
}

#[tokio::test]
async fn what_went_early_is_repeated_even_after_a_failure() {
    let (receiver, mut site) = running("").await;
    let mut answers = [400, 204, 503].into_iter();
    receiver.answer(move |_| status(answers.next().unwrap_or(204)));
    site.db.insert(changes(&["UPDATED", "DELETED"])).await;
    site.delivered("hook", 2).await;
    assert_eq!(taken(&receiver), [2, 1, 2]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_late_tombstone_is_followed_by_what_its_subject_has_had_since() {
    let (receiver, mut site) = running("").await;
    receiver.answer(|body| status(if body.contains("ERASED") { 409 } else { 204 }));
    let later = ["a", "b", "a"].map(|uuid| Row::new(uuid).subject("7"));
    site.db.insert([Row::new("7").action("ERASED")].into_iter().chain(later).chain([Row::new("c")])).await;
    site.delivered("hook", 5).await;
    receiver.answer(|_| status(204));
    site.ok(&["parked", "retry", "1"]);
    assert_eq!(taken(&receiver), [2, 3, 4, 5, 1, 3, 4]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn seeking_back_and_forth_forgets_nothing_of_what_was_delivered() {
    let (receiver, mut site) = running("").await;
    receiver
        .answer(|body| status(if body.contains("CREATED") || body.contains("DELETED") { 409 } else { 204 }));
    site.db.insert(changes(&["CREATED", "UPDATED", "DELETED"])).await;
    site.delivered("hook", 3).await;
    let fates = || {
        let explained = site.json(&["explain", "x"]).to_string();
        Vec::from_iter(
            explained
                .split("\"sink:hook\":\"")
                .skip(1)
                .map(|rest| rest.split('"').next().unwrap().to_owned()),
        )
    };
    for words in [&["pause", "hook"][..], &["seek", "hook", "1"], &["seek", "hook", "3"]] {
        site.ok(words);
    }
    assert_eq!(fates(), ["skipped", "delivered", "parked"], "the newest is first");

    receiver.answer(|_| status(204));
    site.ok(&["seek", "hook", "2"]);
    site.ok(&["resume", "hook"]);
    site.delivered("hook", 3).await;
    site.ok(&["parked", "retry", "1"]);
    assert_eq!((fates(), taken(&receiver)), (vec!["delivered".to_owned(); 3], vec![2, 3, 1, 3]));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_discarded_entry_never_follows_a_retry_however_old_it_is() {
    let (receiver, mut site) = (Receiver::start().await, Site::new("").await);
    site.top = "[journal]\nevent_retention = '1s'".into();
    site.configure(&hook(&receiver.url, ""));
    site.start().await;
    receiver.answer(|body| status(if body.contains("\"x\"") { 409 } else { 204 }));
    site.db.insert(changes(&["UPDATED", "DELETED"])).await;
    site.parked(2).await;
    site.ok(&["parked", "discard", "2"]);
    // Notes are pruned while a newer event is kept, which this one is until the end.
    site.ok(&["pause", "main"]);
    site.db.insert([Row::new("later")]).await;
    eventually("the old events to be pruned", async || {
        let explained = site.json(&["explain", "x"])["events"].to_string();
        if explained.contains("DELETED") { Err(explained) } else { Ok(()) }
    })
    .await;
    receiver.answer(|_| status(204));
    site.ok(&["parked", "retry", "1"]);
    assert_eq!(taken(&receiver), [1]);
}
