//! A webhook that gets several entries at once.

use std::collections::BTreeMap;

use crate::support::emr::Emr;
use crate::support::receiver::{Post, status};
use crate::support::*;

/// The entries go round the subjects `s0`, `s1` and so on.
fn rows(count: usize, subjects: usize) -> Vec<Row> {
    (0..count)
        .map(|number| Row::new(&format!("o{number}")).subject(&format!("s{}", number % subjects)))
        .collect()
}

fn by_subject(posts: &[Post]) -> BTreeMap<String, Vec<i64>> {
    let mut all = BTreeMap::<_, Vec<_>>::new();
    for entry in posts.iter().map(Post::json) {
        all.entry(entry["subject"].as_str().unwrap().to_owned())
            .or_default()
            .push(entry["seq"].as_i64().unwrap());
    }
    all
}

#[tokio::test]
async fn so_many_are_under_way_and_each_subjects_come_in_order() {
    let mut emr = Emr::running("HOOK\nconcurrency = 8").await;
    emr.receiver.hold(Some("seq"));
    emr.site.db.insert(rows(600, 20)).await;
    emr.receiver.holds(8).await;
    let mut count = 0;
    emr.receiver.answer(move |_| {
        count += 1;
        status(if count % 29 == 0 { 503 } else { 200 })
    });
    emr.receiver.hold(None);
    emr.site.delivered("hook", 600).await;
    let posts = emr.receiver.accepted(600).await;
    assert!(by_subject(&posts).values().all(|seqs| seqs.len() == 30 && seqs.is_sorted()));
    emr.site.wait_for_state("/sinks/hook", "running").await;
}

#[tokio::test]
async fn a_slow_subject_holds_the_cursor_and_no_other_subject_and_a_restart_repeats_none_of_theirs() {
    for concurrency_after in [4, 1] {
        let mut emr = Emr::running("HOOK\nconcurrency = 4").await;
        emr.receiver.hold(Some("\"s1\""));
        emr.site.db.insert(rows(1500, 10)).await;
        emr.site.wait_for("/sinks/hook/delivered", |count| count == 1350).await;
        emr.site.delivered("hook", 1).await;
        assert_has(emr.site.ok(&["explain", "o11"]), &["waiting"]);
        // The subjects end in any order, and a save may fall between two of them.
        for last in (1490..1500).filter(|number| number % 10 != 1) {
            eventually("each subject's last result to be saved", async || {
                let explained = emr.site.get(&format!("/admin/explain?id=o{last}")).await;
                let state = &explained["events"][0]["routes"][0]["entries"][0]["deliveries"]["sink:hook"];
                (state == "delivered").then_some(()).ok_or_else(|| explained.to_string())
            })
            .await;
        }

        emr.site.kill();
        emr.receiver.holds(0).await;
        emr.receiver.hold(None);
        emr.configure(&format!("HOOK\nconcurrency = {concurrency_after}"));
        emr.site.start().await;
        emr.site.delivered("hook", 1500).await;
        let posts = emr.receiver.accepted(1500).await;
        for (subject, seqs) in by_subject(&posts) {
            assert!(seqs.is_sorted() && seqs.len() == 150, "{subject}: {seqs:?}");
        }
    }
}

#[tokio::test]
async fn a_refusal_is_parked_once_another_subject_passes_and_seek_sends_all_again() {
    let mut emr = Emr::running("HOOK\nconcurrency = 4").await;
    emr.receiver.answer(|_| status(400));
    emr.site.db.insert(rows(9, 3)).await;
    eventually("second attempts", async || {
        (emr.receiver.posts().len() > 9).then_some(()).ok_or_else(String::new)
    })
    .await;
    assert_eq!(emr.site.get("/admin/status").await["journal"]["parked"], 0);

    emr.receiver.answer(|body| {
        status(if body.contains("\"o1\"") {
            400
        } else if body.contains("\"o2\"") {
            500
        } else {
            200
        })
    });
    assert_has(&emr.parked(1).await["o1"], &["400"]);
    emr.site.wait_for("/sinks/hook", |sink| sink["delivered"] == 5 && sink["cursor"] == 2).await;
    let sink =
        emr.site.wait_for("/sinks/hook", |sink| sink["error"].to_string().contains("answered 500")).await;
    assert_has(&sink["error"], &["(seq 3) is not delivered yet", "500", "feedweir park hook 3"]);
    emr.site.ok(&["park", "hook"]);
    emr.site.delivered("hook", 9).await;
    assert_eq!(emr.receiver.accepted(7).await.len(), 7);

    emr.receiver.answer(|_| status(200));
    emr.site.ok(&["parked", "retry", "--all"]);
    emr.site.parked(0).await;
    emr.receiver.hold(Some("\"o0\""));
    emr.site.ok(&["seek", "hook", "0"]);
    emr.receiver.accepted(15).await;
    emr.site.ok(&["seek", "hook", "0"]);
    emr.receiver.accepted(21).await;
}

#[tokio::test]
async fn a_parked_entry_whose_retry_is_slow_or_fails_holds_up_only_its_own_subject() {
    let mut emr = Emr::running("HOOK\nconcurrency = 4").await;
    let order = |uuid: &str, subject: &str, action: &str| Row::new(uuid).subject(subject).action(action);
    emr.receiver.answer(|body| status(if body.contains("CREATED") { 409 } else { 200 }));
    emr.site.db.insert([order("a", "p", "CREATED"), order("a", "p", "UPDATED")]).await;
    emr.site.delivered("hook", 2).await;

    emr.receiver.answer(|body| status(if body.contains("CREATED") { 503 } else { 200 }));
    emr.receiver.hold(Some("CREATED"));
    let retry = async |site: &Site| {
        site.admin(reqwest::Method::POST, "/admin/parked/1/retry")
            .send()
            .await
            .unwrap()
            .error_for_status()
            .unwrap()
    };
    retry(&emr.site).await;
    emr.receiver.holds(1).await;
    emr.site.db.insert([order("b", "p", "UPDATED"), order("c", "q", "UPDATED")]).await;
    assert_eq!(uuids(&emr.receiver.entries(2).await), ["a", "c"]);
    emr.receiver.hold(None);
    emr.site.delivered("hook", 4).await;
    assert_has(&emr.parked(1).await["a"], &["503"]);

    // It is tried again by itself, and its resource's newest entry follows it.
    emr.receiver.answer(|_| status(200));
    emr.site.parked(0).await;
    assert_eq!(site::uuids_and_actions(&emr.receiver.entries(5).await)[3..], ["a CREATED", "a UPDATED"]);
}
