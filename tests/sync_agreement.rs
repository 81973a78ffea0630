//! What happens when both sides change a row, a side is restored, or rows go missing.

use crate::support::proxy::Link;
use crate::support::receiver::{Receiver, status};
use crate::support::synced::{Pair, obs, patient};
use crate::support::*;

fn set(uuid: &str, text: &str) -> String {
    format!("update obs set value_text = '{text}' where uuid = '{uuid}';")
}

async fn a_child_works_offline_and_nothing_echoes(engine: Engine) {
    let mut pair = Pair::new(engine).await;
    pair.link.set(Link::Down);
    pair.child.db.change(&[patient("new", "ahero"), set("own-o", "offline")].concat()).await;
    pair.parent.db.change(&obs("o2", "own")).await;
    assert_has(pair.child.wait_for_state("/sync/parent", "retrying").await, &["cannot reach"]);
    assert_has(pair.child.fails(&["status", "--check"]), &["sync parent: retrying"]);
    pair.child.kill();
    pair.child.start().await;
    pair.link.set(Link::Up);
    pair.settle().await;
    assert_eq!(
        pair.on_both("uuid, value_text", "obs where uuid != 'other-o'").await,
        ["new-o first", "o2 first", "own-o offline"]
    );
    let status = pair.child.get("/admin/status").await;
    // The patient's six rows and the edit went up. One observation and the two last changes came down.
    assert_eq!([&status["sync"]["parent"]["sent"], &status["sync"]["parent"]["received"]], [7, 3]);
    assert_eq!(status["sync"]["parent"]["warning"], Value::Null);
    pair.assert_in_agreement().await;
    let metrics =
        pair.child.admin(reqwest::Method::GET, "/metrics").send().await.unwrap().text().await.unwrap();
    assert_has(metrics, &["feedweir_sync_sent_total{sync=\"parent\"}", "feedweir_sync_received_total{"]);
}
on!(a_child_works_offline_and_nothing_echoes: postgres, mysql);

async fn both_versions_of_a_conflict_stay_until_an_admin_or_a_policy_chooses(engine: Engine) {
    let all = ["a", "b", "c", "d", "same"];
    let mut pair = Pair::with(engine, &all.map(|uuid| obs(uuid, "own")).concat()).await;
    let gone = |uuid| format!("delete from obs where uuid = '{uuid}';");
    let at_parent =
        [set("a", "upstairs"), set("b", "upstairs"), gone("c"), set("d", "upstairs"), set("same", "alike")];
    let at_child = [
        set("a", "downstairs"),
        set("b", "downstairs"),
        set("c", "downstairs"),
        gone("d"),
        set("same", "alike"),
    ];
    let renamed = |name| format!("update location set description = '{name}' where uuid = 'ahero'");
    pair.apart(&(at_parent.concat() + &renamed("upstairs")), &(at_child.concat() + &renamed("downstairs")))
        .await;
    let parked = pair.parked().await;
    assert_eq!(uuids(&parked), ["a", "ahero", "b", "c", "d"]);
    assert_eq!(
        [pair.parent.db.value_of("a").await, pair.child.db.value_of("a").await],
        ["upstairs", "downstairs"]
    );
    let shown = pair.child.json(&["parked", "show", &parked[0]["id"].to_string()]);
    assert_eq!(
        shown["differences"],
        json!([{"column": "value_text", "parent": "upstairs", "child": "downstairs"}])
    );
    pair.child.assert_journal_lacks(&["upstairs".into(), "downstairs".into()]);
    assert_has(
        pair.child.fails(&["sync", "verify"]),
        &["its values differ", "only the child has it", "5 differ"],
    );

    let id = parked[1]["id"].to_string();
    assert_has(pair.child.fails(&["parked", "resolve", &id, "--keep", "child"]), &["metadata goes only"]);
    let console = pair.child.console().await;
    let sides = console.open(&format!("parked.html?id={}", parked[0]["id"])).await;
    assert_has(&sides, &["value_textupstairs downstairs"]);
    console.submit(&sides, "Keep the parent's", &[("do", "keep-parent")]).await;
    for (item, keep) in parked[1..].iter().zip(["parent", "child", "child", "child"]) {
        assert_has(pair.resolve(item, keep), &["is resolved"]);
    }
    pair.settle().await;
    let rest = "obs where uuid not like 'o%'";
    assert_eq!(
        pair.on_both("uuid, value_text", rest).await,
        ["a upstairs", "b downstairs", "c downstairs", "same alike"]
    );
    pair.assert_in_agreement().await;

    for (policy, uuid, winner) in [("parent", "a", "up"), ("child", "b", "down")] {
        pair.child.reload(|_| pair.configure_child(&format!("on_conflict = '{policy}'"))).await;
        pair.apart(&set(uuid, "up"), &set(uuid, "down")).await;
        assert_eq!(pair.on_both("value_text", &format!("obs where uuid = '{uuid}'")).await, [winner]);
    }
}
on!(both_versions_of_a_conflict_stay_until_an_admin_or_a_policy_chooses: postgres, mysql);

async fn restored(engine: Engine, is_parent: bool) {
    let mut pair = Pair::with(engine, &["a", "b", "c"].map(|uuid| obs(uuid, "own")).concat()).await;
    let side = |pair: &'_ mut Pair| {
        if is_parent {
            std::mem::swap(&mut pair.parent, &mut pair.child)
        }
    };
    side(&mut pair);
    pair.child.db.back_up().await;
    side(&mut pair);
    pair.at_parent(&[set("a", "second"), obs("down", "own"), set("c", "second")].concat()).await;
    pair.at_child(&format!("{} delete from obs where uuid = 'b'", patient("new", "ahero"))).await;
    side(&mut pair);
    pair.child.stop().await;
    pair.child.db.restore().await;
    pair.child.db.change(&set("c", "after the restore")).await;
    pair.child.start().await;
    side(&mut pair);
    pair.child
        .wait_for("/sync/parent/warning", |warning| warning.to_string().contains("all rows are compared"))
        .await;
    pair.child.parked(1).await;
    pair.child.wait_for("/sync/parent/in_step", |is| is == true).await;
    let rest = "obs where uuid not in ('c', 'other-o')";
    assert_eq!(
        pair.on_both("uuid, value_text", rest).await,
        ["a second", "down first", "new-o first", "own-o first"]
    );
    let parked = pair.parked().await;
    assert_eq!(uuids(&parked), ["c"]);
    pair.resolve(&parked[0], "parent");
    pair.settle().await;
    pair.assert_in_agreement().await;
}

async fn a_restored_parent_gets_back_what_it_lost_and_deletes_nothing(engine: Engine) {
    restored(engine, true).await;
}
on!(a_restored_parent_gets_back_what_it_lost_and_deletes_nothing: postgres, mysql);

async fn so_does_a_restored_child(engine: Engine) {
    restored(engine, false).await;
}
on!(so_does_a_restored_child: mysql);

async fn edits_whose_events_went_with_an_offline_childs_sqlite_journal_are_found(engine: Engine) {
    let mut pair = Pair::new(engine).await;
    pair.link.set(Link::Down);
    pair.child.stop().await;
    let journal = std::fs::read(pair.child.path("feedweir.db")).unwrap();
    pair.child.start().await;
    pair.child.db.change(&set("own-o", "second")).await;
    pair.child.db.wait_for_rows_left(0).await;
    pair.child.stop().await;
    pair.child.start().await;
    pair.child.wait_for_state("/sync/parent", "retrying").await;
    pair.child.stop().await;
    pair.child.write("feedweir.db", journal);
    pair.child.start().await;
    pair.link.set(Link::Up);
    pair.settle().await;
    assert_eq!(pair.parent.db.value_of("own-o").await, "second");
}
on!(edits_whose_events_went_with_an_offline_childs_sqlite_journal_are_found: mysql);

async fn absence_never_deletes_and_repair_mends_what_no_trigger_saw(engine: Engine) {
    let mut pair = Pair::with(engine, &["a", "b", "c"].map(|uuid| obs(uuid, "own")).concat()).await;
    let unseen = [
        "delete from obs where uuid = 'a'",
        "delete from obs where uuid = 'b'; update obs set value_text = 'quiet' where uuid = 'c'; update concept set short_name = 'mine'",
    ];
    for (site, sql) in [&mut pair.parent, &mut pair.child].into_iter().zip(unseen) {
        site.stop().await;
        site.db.change(&format!("{sql}; delete from feedweir_outbox")).await;
        site.start().await;
    }
    pair.settle().await;
    assert_has(pair.child.fails(&["sync", "verify"]), &["5 differ"]);
    assert_has(pair.child.ok(&["sync", "verify", "--repair"]), &["no difference", "Repaired 5 rows"]);
    assert_eq!(
        pair.on_both("uuid, value_text", "obs where uuid not like 'o%'").await,
        ["a first", "b first", "c quiet"]
    );
    assert_eq!(pair.on_both("uuid, short_name", "concept").await, ["5089AAAA", "pulse"]);
}
on!(absence_never_deletes_and_repair_mends_what_no_trigger_saw: postgres, mysql);

async fn openmrs_is_told_of_writes_and_a_change_before_that_is_a_conflict(engine: Engine) {
    let (openmrs, mut pair) = (Receiver::start().await, Pair::prepared([engine; 2]).await);
    pair.child.source += &format!(
        "\nrefresh = {{ url = '{}', auth.basic = {{ username = 'u', password = 'p' }} }}",
        openmrs.url
    );
    pair.configure_child("");
    pair.start().await;
    let told = async |pair: &mut Pair| {
        let left = "select count(*) from feedweir_sync_rows where peer = '#refresh'";
        eventually("refresh", async || {
            (pair.child.db.number(left).await == 0).then_some(()).ok_or_else(String::new)
        })
        .await;
        Vec::from_iter(openmrs.posts().into_iter().filter(|post| post.status == 204).map(|post| post.body))
    };
    let first = told(&mut pair).await;
    let name = r#"{"resource":"person","subResource":"name","uuid":"own-n"}"#;
    assert_eq!(first.iter().filter(|body| *body == name).count(), 2, "{first:?}");
    assert_has(first.concat(), &[r#"{"resource":"concept","uuid":"5089AAAA"}"#]);

    openmrs.answer(|_| status(503));
    pair.at_parent("update person set gender = 'M' where uuid = 'own'; update person_name set given_name = 'New' where uuid = 'own-n'").await;
    pair.child
        .wait_for("/sources/app/warning", |warning| warning.to_string().contains("`refresh` fails"))
        .await;
    assert_has(pair.child.fails(&["status", "--check"]), &["503"]);
    // OpenMRS saves the person from its cache, with the old gender.
    pair.child.ok(&["pause", "sync:parent"]);
    pair.child.db.change("update person set gender = 'F', dead = true where uuid = 'own'").await;
    openmrs.answer(|_| status(204));
    assert_has(
        told(&mut pair).await[first.len()..].concat(),
        &[r#""subResource":"identifier","uuid":"own-id""#],
    );
    pair.child.ok(&["resume", "sync:parent"]);
    pair.at_child("update person_name set given_name = 'Newer' where uuid = 'own-n'").await;
    assert_eq!(pair.parent.db.show("gender", "person where uuid = 'own'").await, ["M"]);
    assert_eq!(pair.on_both("given_name", "person_name where uuid = 'own-n'").await, ["Newer"]);
    let parked = pair.parked().await;
    assert_eq!(uuids(&parked), ["own"]);
    pair.resolve(&parked[0], "parent");
    pair.assert_in_agreement().await;
}
on!(openmrs_is_told_of_writes_and_a_change_before_that_is_a_conflict: postgres, mysql);

async fn a_large_loss_is_repaired_a_part_at_a_time(engine: Engine) {
    let rows = repeats(2100, 21_000);
    let many = format!(
        "insert into obs (uuid, person_id, concept_id) select concat('o', n), <person own>, <concept pulse> from generate_series(1, {rows}) n"
    );
    let mut pair = Pair::with(engine, &many).await;
    pair.child.db.run("truncate obs").await;
    assert_has(
        pair.child.ok(&["sync", "verify", "--repair"]),
        &["no difference", &format!("Repaired {} rows", rows + 1)],
    );
    assert!(!pair.child.log().contains("all rows are compared"));
}
on!(a_large_loss_is_repaired_a_part_at_a_time: postgres);

async fn a_deleted_row_that_the_parent_has_referred_to_can_be_had_back(engine: Engine) {
    let visit =
        "insert into visit (uuid, patient_id, visit_type_id) values ('v', <person own>, <visit_type vt>)";
    let mut pair = Pair::with(engine, visit).await;
    pair.apart(
        "update encounter set visit_id = <visit v> where uuid = 'own-e'",
        "delete from visit where uuid = 'v'",
    )
    .await;
    let parked = pair.parked().await;
    assert_eq!(uuids(&parked), ["own-e", "v"]);
    assert_has(&parked[1]["error"], &["conflict: at the parent", "a row of encounter"]);
    pair.resolve(&parked[1], "parent");
    pair.child.ok(&["parked", "retry", "--all"]);
    pair.assert_in_agreement().await;

    pair.child.stop().await;
    pair.child.db.run("alter table obs disable trigger user").await;
    pair.child.start().await;
    pair.child.wait_for("/sources/app/lacks_triggers", |lacks| lacks == true).await;
    assert_has(pair.child.fails(&["status", "--check"]), &["those of obs are missing"]);
    assert_ne!(pair.child.get("/admin/status").await["sync"]["parent"]["in_step"], true);
}
on!(a_deleted_row_that_the_parent_has_referred_to_can_be_had_back: postgres);
