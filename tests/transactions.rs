//! feedweir beside the application's own transactions.

use crate::support::*;

on!(late_commit_is_not_skipped: postgres, mysql);
async fn late_commit_is_not_skipped(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.start().await;
    let (mut slow, mut doomed) = (site.db.session().await, site.db.session().await);
    for (session, uuid) in [(&mut slow, "late"), (&mut doomed, "rolled-back")] {
        session.run("begin").await;
        session.insert([Row::new(uuid)]).await;
    }
    site.db.insert([Row::new("quick")]).await;
    assert_eq!(uuids(&site.entries(1).await), ["quick"]);

    doomed.run("rollback").await;
    slow.run("commit").await;
    site.db.insert([Row::new("last")]).await;
    assert_eq!(uuids(&site.entries(3).await), ["quick", "late", "last"]);
}

on!(an_open_transaction_holds_up_neither_feedweir_nor_writers: postgres, mysql);
async fn an_open_transaction_holds_up_neither_feedweir_nor_writers(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.start().await;
    // Any wait for a lock now fails the test, or shows as an error of the source.
    site.db
        .run(if engine == Engine::Postgres {
            "set lock_timeout = 1"
        } else {
            "set innodb_lock_wait_timeout = 1"
        })
        .await;
    let (mut open, mut count) = (Vec::new(), 0);
    for batch in [1, 2, 4, 5, 30, 32, 64, 600, 3] {
        let mut session = site.db.session().await;
        session.run("begin").await;
        session.insert([Row::new("open")]).await;
        open.push(session);
        site.db.insert(Row::many(&numbered("r", count..count + batch))).await;
        count += batch;
        site.entries(count).await;
        site.db.wait_for_rows_left(0).await;
    }
    for session in &mut open {
        session.run("commit").await;
    }
    site.entries(count + open.len()).await;
    assert!(!site.log().contains("failed"));
}

on!(a_late_commit_behind_a_backlog_is_not_overtaken: postgres, mysql);
async fn a_late_commit_behind_a_backlog_is_not_overtaken(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.start().await;
    let mut slow = site.db.session().await;
    site.db.insert(Row::many(&numbered("r", 0..9000))).await;
    slow.run("begin").await;
    slow.insert([Row::new("late")]).await;
    site.db.insert(Row::many(&numbered("r", 9000..22_000))).await;
    site.delivered("archive", 22_000).await;
    slow.run("commit").await;
    slow.insert([Row::new("late").action("UPDATED")]).await;
    assert_eq!(
        site::uuids_and_actions(&site.entries(22_002).await[22_000..]),
        ["late CREATED", "late UPDATED"]
    );
}

on!(ids_that_start_again_after_a_backlog_are_read: postgres);
async fn ids_that_start_again_after_a_backlog_are_read(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    site.start().await;
    site.db.insert(Row::many(&numbered("r", 0..13_000))).await;
    site.db.wait_for_rows_left(0).await;
    site.db.run("truncate feedweir_outbox restart identity").await;
    site.db.insert(Row::many(&numbered("r", 13_000..13_010))).await;
    assert_eq!(uuids(&site.entries(13_010).await), numbered("r", 0..13_010));
}
