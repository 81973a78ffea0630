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
    for batch in [1, 2, 4, 5, 30, 600, 3] {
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
