//! A parent and its children, each a feedweir beside Medplum's FHIR server.

use std::collections::BTreeMap;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::support::fhir::{Node, observation, patient};
use crate::support::proxy::Link;
use crate::support::*;

/// With the patient p on both.
async fn pair() -> (Node, Node) {
    let mut parent = Node::parent().await;
    let mut child = Node::child(&parent, "kisumu").await;
    parent.put(&patient("p", "kisumu", "first")).await;
    child.settle(&mut parent, "kisumu").await;
    assert_eq!(child.get("Patient/p").await, Some(patient("p", "kisumu", "first")));
    (parent, child)
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Node.js, which tests/run sets up"]
async fn an_offline_edit_reaches_the_parent_and_then_all_is_quiet() {
    let (mut parent, mut child) = pair().await;
    child.link(Link::Down);
    child.put(&patient("p", "kisumu", "edited")).await;
    assert_has(child.site.wait_for_state("/sinks/push", "retrying").await, &["Patient/p", "cannot reach"]);
    child.link(Link::Up);
    parent.wait_for("Patient/p", Some(&patient("p", "kisumu", "edited"))).await;
    child.settle(&mut parent, "kisumu").await;
    assert_eq!(
        [parent.writes().await, child.writes().await],
        [["PUT Patient/p if-match"], ["PUT Patient/p"]]
    );

    let about_p =
        async |node: &Node| node.requests().await.iter().filter(|request| request.contains("/p")).count();
    let before = [about_p(&parent).await, about_p(&child).await];
    child.settle(&mut parent, "kisumu").await;
    assert_eq!([about_p(&parent).await, about_p(&child).await], before);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Node.js, which tests/run sets up"]
async fn a_two_sided_edit_is_parked_with_both_sides_intact() {
    let (mut parent, mut child) = pair().await;
    let [above, below] = ["above", "below"].map(|name| patient("p", "kisumu", name));
    child.link(Link::Down);
    parent.put(&above).await;
    child.put(&below).await;
    child.link(Link::Up);
    for item in child.site.parked(2).await {
        assert_has(&item["error"], &["conflict: Patient/p has changed on both servers"]);
    }
    assert_eq!(
        [parent.get("Patient/p").await, child.get("Patient/p").await],
        [Some(above), Some(below.clone())]
    );

    child.site.reload(|_| child.configure("kisumu", "on_conflict = 'overwrite'")).await;
    child.site.ok(&["parked", "retry", "--all", "--name", "push"]);
    parent.wait_for("Patient/p", Some(&below)).await;
    child.settle(&mut parent, "kisumu").await;
    child.site.ok(&["parked", "retry", "--all"]);
    child.site.parked(0).await;
    assert_eq!(child.get("Patient/p").await, Some(below));
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Node.js, which tests/run sets up"]
async fn only_a_deletion_deletes_and_it_does_not_echo() {
    let (mut parent, mut child) = pair().await;
    let (kisumu, first) = (json!({"catchment": "kisumu"}), patient("p", "kisumu", "first"));
    child.put(&patient("own", "kisumu", "x")).await;
    child.settle(&mut parent, "kisumu").await;
    // The parent goes on serving what is voided.
    for (action, expected) in [("VOIDED", None), ("UPDATED", None), ("UNVOIDED", Some(&first))] {
        parent.site.db.insert([Row::new("p").action(action).with(kisumu.clone())]).await;
        child.settle(&mut parent, "kisumu").await;
        assert_eq!(
            [child.get("Patient/p").await.as_ref(), parent.get("Patient/p").await.as_ref()],
            [expected, Some(&first)]
        );
    }
    child.site.db.insert([Row::new("p").action("VOIDED"), Row::new("p").action("DELETED")]).await;
    parent.faults(json!({"refuse": {"Patient": 404}})).await;
    parent.site.db.insert([Row::new("own").action("UPDATED").with(kisumu)]).await;
    child.site.wait_for_log("Patient/own is not at").await;
    parent.faults(json!({})).await;
    child.settle(&mut parent, "kisumu").await;
    assert!(child.get("Patient/own").await.is_some() && parent.get("Patient/p").await.is_some());

    child.delete("Patient/own").await;
    child.settle(&mut parent, "kisumu").await;
    assert_eq!(parent.writes().await, ["PUT Patient/own", "DELETE Patient/own if-match"]);
    child.site.parked(0).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Node.js, which tests/run sets up"]
async fn a_refused_record_waits_for_its_time_and_holds_up_no_other() {
    let (mut parent, mut child) = pair().await;
    // Observations are read first, so this one comes before its patient.
    child.link(Link::Down);
    parent.put(&patient("q", "kisumu", "x")).await;
    parent.put(&observation("o", "q", "1.50")).await;
    parent.site.wait_for("/routes/kisumu", |route| route["lag"] == 0).await;
    child.link(Link::Up);
    child.wait_for("Observation/o", Some(&observation("o", "q", "1.50"))).await;

    parent.faults(json!({"refuse": {"Observation": 403}})).await;
    child.put(&observation("o2", "q", "x")).await;
    assert_has(child.site.wait_for_state("/sinks/push", "retrying").await, &["Observation/o2", "403"]);
    child.site.parked(0).await;
    child.put(&patient("r", "kisumu", "x")).await;
    parent.wait_for("Patient/r", Some(&patient("r", "kisumu", "x"))).await;
    assert_has(&child.site.parked(1).await[0]["error"], &["403"]);
    parent.faults(json!({})).await;
    parent.wait_for("Observation/o2", Some(&observation("o2", "q", "x"))).await;

    child.site.db.insert([Row::new("f").kind("Form"), Row::new("e").kind("Elsewhere")]).await;
    child.settle(&mut parent, "kisumu").await;
    assert_has(&child.site.parked(1).await[0]["error"], &["leaves `from.url`"]);
    assert_eq!(child.site.get("/admin/status").await["sinks"]["push"]["skipped"], 1);
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Node.js, which tests/run sets up"]
async fn a_write_whose_reply_is_lost_is_known_even_after_a_later_edit() {
    let (mut parent, mut child) = pair().await;
    child.site.ok(&["pause", "sink:pull"]);
    parent.faults(json!({"lose": 1, "language": "en", "delay": 200})).await;
    child.put(&patient("p", "kisumu", "lost")).await;
    parent.wait_for("Patient/p", Some(&patient("p", "kisumu", "lost"))).await;
    child.site.kill();
    parent.faults(json!({})).await;
    parent.put(&patient("p", "kisumu", "later")).await;
    child.site.start().await;
    child.site.ok(&["resume", "sink:pull"]);
    child.settle(&mut parent, "kisumu").await;
    assert_eq!(child.get("Patient/p").await, Some(patient("p", "kisumu", "later")));
    assert_eq!(parent.writes().await.len(), 1);
    child.site.parked(0).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Node.js, which tests/run sets up"]
async fn an_erasure_at_the_parent_reaches_the_childs_journal() {
    let (mut parent, child) = pair().await;
    // Only a UUID reaches the child's own source too.
    let [id, secret] = [(); 2].map(|()| uuid::Uuid::new_v4().to_string());
    parent.put(&patient(&id, "kisumu", "x")).await;
    parent.put(&observation(&secret, &id, "x")).await;
    child.wait_for(&format!("Observation/{secret}"), Some(&observation(&secret, &id, "x"))).await;
    child.site.wait_for("/sinks/push", |sink| sink["lag"] == 0 && sink["unchanged"] == 3).await;
    parent.site.db.insert([Row::new(&id).action("ERASED")]).await;
    child.site.wait_for_log("scrubbed 1 erased id").await;
    // In a cluster, a node's report has a stage's error until the next report.
    let secret = [secret];
    eventually("the id to go", async || child.site.find_in_journal(&secret).map_or(Ok(()), Err)).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Node.js, which tests/run sets up"]
async fn a_parent_and_two_children_converge_through_every_fault() {
    const COUNTIES: [&str; 2] = ["kisumu", "siaya"];
    let mut parent = Node::parent().await;
    let mut children = [Node::child(&parent, COUNTIES[0]).await, Node::child(&parent, COUNTIES[1]).await];
    let (mut random, mut expected) = (StdRng::seed_from_u64(7), [BTreeMap::new(), BTreeMap::new()]);
    parent.faults(json!({"lose": 4, "language": "en"})).await;
    children[0].faults(json!({"lose": 5, "language": "sw"})).await;
    for step in 0..repeats(60, 160) {
        // Each record is edited in one place only, so any conflict would be invented.
        let (index, is_above, number) =
            (random.random_range(0..2), random.random_bool(0.5), random.random_range(0..3));
        let id = format!("{}-{is_above}-{number}", COUNTIES[index]);
        let (editor, known) = (if is_above { &parent } else { &children[index] }, &mut expected[index]);
        let (own, note) = (format!("Patient/{id}"), format!("Observation/o-{id}"));
        let (path, resource) = match random.random_range(0..5) {
            0 if matches!(known.get(&note), Some(Some(_))) => (note, None),
            0..3 if known.contains_key(&own) => {
                (note, Some(observation(&format!("o-{id}"), &id, &format!("v{step}"))))
            }
            _ => (own, Some(patient(&id, COUNTIES[index], &format!("n{step}")))),
        };
        match &resource {
            Some(resource) => editor.put(resource).await,
            None => editor.delete(&path).await,
        }
        known.insert(path, resource);
        match random.random_range(0..30) {
            0 => children[index].link(Link::Down),
            1 => children[index].link(Link::Silent),
            2..10 => children[index].link(Link::Up),
            10 => {
                parent.faults(json!({"lose": 4, "language": "en", "delay": random.random_range(0..80)})).await
            }
            fault @ 11..14 => {
                let site = if fault == 11 { &mut parent.site } else { &mut children[index].site };
                site.kill();
                site.start().await;
            }
            _ => tokio::time::sleep(std::time::Duration::from_millis(60)).await,
        }
    }
    parent.faults(json!({"language": "en"})).await;
    for (index, child) in children.iter_mut().enumerate() {
        child.link(Link::Up);
        child.settle(&mut parent, COUNTIES[index]).await;
        for (path, resource) in &expected[index] {
            child.wait_for(path, resource.as_ref()).await;
            parent.wait_for(path, resource.as_ref()).await;
        }
        child.site.parked(0).await;
        assert!(!child.site.log().contains("conflict"));
        assert!(!child.requests().await.iter().any(|request| request.contains(COUNTIES[1 - index])));
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL and Node.js, which tests/run sets up"]
async fn a_proxys_404_is_waited_out_and_a_failed_validation_shows_its_reason() {
    let (parent, child) = pair().await;
    let missing = child.site.get("/admin/status").await["sinks"]["pull"]["missing"].clone();
    let replies = [
        ("text/plain", "404 page not found"),
        ("application/json", r#"{"message": "no Route matched"}"#),
        ("text/plain", ""),
    ];
    for (index, (media, body)) in replies.into_iter().enumerate() {
        parent.faults(json!({"proxy": {"type": media, "body": body}})).await;
        let id = format!("q{index}");
        parent.put(&patient(&id, "kisumu", "x")).await;
        let error = child.site.wait_for("/sinks/pull/error", |error| error.to_string().contains(&id)).await;
        assert_has(error, &["no FHIR server", "404"]);
        parent.faults(json!({})).await;
        child.wait_for(&format!("Patient/{id}"), Some(&patient(&id, "kisumu", "x"))).await;
    }
    let status = child.site.get("/admin/status").await;
    assert_eq!([&status["sinks"]["pull"]["missing"], &status["journal"]["parked"]], [&missing, &json!(0)]);

    parent.faults(json!({"invalid": "Observation"})).await;
    child.put(&observation("o", "p", "x")).await;
    let mut labelled = patient("p", "kisumu", "first");
    labelled["meta"] = json!({"security": [{"code": "R"}]});
    child.put(&labelled).await;
    // A change to the labels alone is written, and so shows that others pass.
    assert_has(&child.site.parked(1).await[0]["error"], &["412", "status is required"]);
    assert!(parent.writes().await.contains(&"PUT Patient/p if-match".into()));
}
