//! Outages lose nothing, show in the status, and need no restart.

use crate::support::proxy::{Link, Proxy};
use crate::support::*;

on!(a_database_that_is_down_or_silent_is_waited_for: postgres, mysql);
async fn a_database_that_is_down_or_silent_is_waited_for(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let proxy = Proxy::to(&site.db.url);
    site.source = format!("url = '{}'\ntimeout = '2s'", proxy.url);
    site.configure("");
    proxy.set(Link::Down);
    site.start().await;

    let mut count = 0;
    for (fault, cause) in
        [(Link::Down, "cannot connect"), (Link::Silent, "did not answer within 2s"), (Link::Down, "cannot")]
    {
        site.db.insert(Row::many(&numbered("r", count..count + 500))).await;
        proxy.set(fault);
        assert_has(site.wait_for_state("/sources/app", "retrying").await, &[cause]);
        site.db.insert(Row::many(&numbered("r", count + 500..count + 600))).await;
        count += 600;
        proxy.set(Link::Up);
        site.wait_for_state("/sources/app", "running").await;
        assert_eq!(uuids(&site.entries(count).await), numbered("r", 0..count));
    }
}

on!(a_wrong_password_is_reported_and_not_shown: postgres, mysql);
async fn a_wrong_password_is_reported_and_not_shown(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let mut url = url::Url::parse(&site.db.url).unwrap();
    url.set_password(Some("not-the-password")).unwrap();
    site.source = format!("url = '{url}'");
    site.configure("");
    site.start().await;
    let error = site.wait_for_state("/sources/app", "retrying").await;
    assert_has(&error, &["cannot connect", "password"]);
    assert!(
        !format!("{error}{}{}", site.log(), site.fails(&["outbox", "install", "app"]))
            .contains("not-the-password")
    );
}

on!(tls_checks_the_servers_certificate: postgres, mysql);
async fn tls_checks_the_servers_certificate(engine: Engine) {
    let mut site = Site::on(engine, "").await;
    let stranger = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    site.write("ca.pem", stranger.cert.pem());
    let tls = if engine == Engine::Postgres {
        "sslmode=verify-full&sslrootcert"
    } else {
        "ssl-mode=verify_identity&ssl-ca"
    };
    site.source = format!("url = '{}?{tls}=ca.pem'", site.db.url);
    site.configure("");
    site.db.insert([Row::new("a")]).await;
    site.start().await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["certificate"]);

    site.write("ca.pem", std::fs::read(provided("FEEDWEIR_TEST_CA")).unwrap());
    assert_eq!(uuids(&site.entries(1).await), ["a"]);
}

#[tokio::test]
async fn a_locked_or_replaced_sqlite_file_is_waited_for() {
    let mut site = Site::new("").await;
    site.source += "\ntimeout = '1s'";
    site.configure("");
    site.start().await;
    site.db.run("begin exclusive").await;
    site.db.insert([Row::new("a")]).await;
    assert_has(site.wait_for_state("/sources/app", "retrying").await, &["locked"]);
    site.db.run("commit").await;
    site.entries(1).await;
    site.db.wait_for_rows_left(0).await;

    let mut backup =
        Database::connect(Engine::Sqlite, &format!("sqlite://{}", site.path("backup.db").display())).await;
    backup.run(&site.ok(&["outbox", "sql", "app"])).await;
    backup.insert([Row::new("restored")]).await;
    std::fs::rename(site.path("backup.db"), site.path("app.db")).unwrap();
    assert_eq!(uuids(&site.entries(2).await), ["a", "restored"]);
}

/// A limit on the size of files stands in for the disk: it needs no root, and writes fail alike.
#[cfg(target_os = "linux")]
mod full_disk_under_a_sqlite_journal {
    use rustix::process::{Resource, Rlimit, prlimit};

    use super::*;

    on!(loses_nothing);
    async fn loses_nothing(engine: Engine) {
        let mut site = Site::on(engine, "").await;
        site.start().await;
        site.db.insert([Row::new("r0")]).await;
        site.entries(1).await;
        let limit = |bytes| {
            prlimit(Some(site.pid()), Resource::Fsize, Rlimit { current: bytes, maximum: None }).unwrap()
        };

        limit(Some(400_000));
        site.db.session().await.insert(Row::many(&numbered("r", 1..5000))).await;
        assert_has(site.wait_for_state("/sources/app", "retrying").await, &["cannot write to the journal"]);
        assert_eq!(site.db.session().await.rows_left().await, 4999);
        assert_eq!(site.feed("patient").entries(1).await.len(), 1);

        limit(None);
        assert_eq!(uuids(&site.entries(5000).await), numbered("r", 0..5000));
        site.wait_for_state("/sources/app", "running").await;
    }

    #[tokio::test]
    async fn loses_no_disclosure_in_a_crash() {
        let mut site = Site::running("").await;
        site.db.insert([Row::new("r0")]).await;
        site.delivered("archive", 1).await;
        prlimit(Some(site.pid()), Resource::Fsize, Rlimit { current: Some(100_000), maximum: None }).unwrap();
        site.feed("patient").entries(1).await;
        site.kill();
        site.start().await;
        assert_has(site.disclosed("r0").await.join(";"), &["admin main 1 perhaps"]);
    }
}
