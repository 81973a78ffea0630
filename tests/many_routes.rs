//! A parent has a route for each clinic. They are served together, and none depends on another.

use crate::support::*;

const CLINICS: usize = 60;

fn clinics(first_place: &str) -> String {
    let route = |number| {
        let place = if number == 0 { first_place.to_owned() } else { format!("V{number}") };
        format!(
            "[routes.r{number}]\nsources = ['app']\nfilters = ['catchment']\nsettings.catchment.pattern = 'KE%{place}'\n"
        )
    };
    (0..CLINICS).map(route).collect()
}

fn rows(numbers: std::ops::Range<usize>) -> impl Iterator<Item = Row> {
    numbers.map(|number| {
        Row::new(&format!("u{number}")).with(json!({"catchment": format!("KE%V{}", number % CLINICS)}))
    })
}

/// Waits until the clinics from `first` on have passed so many events, and checks that each has its share.
async fn assert_shares(site: &Site, first: usize, events: usize) -> Value {
    let own =
        |routes: &Value| Vec::from_iter((first..CLINICS).map(|number| routes[format!("r{number}")].clone()));
    let routes =
        site.wait_for("/routes", |routes| own(routes).iter().all(|route| route["cursor"] == events)).await;
    for (route, number) in own(&routes).iter().zip(first..) {
        assert_eq!(route["entries"], (number..events).step_by(CLINICS).count(), "{route}");
    }
    routes
}

#[tokio::test]
async fn each_clinic_gets_its_own_events_once_through_kills_a_pause_and_a_seek() {
    let sink = "[sinks.r7]\nroute = 'r7'\ntype = 'file'\npath = 'r7.jsonl'\n";
    let mut site = Site::running(&(clinics("V0") + sink)).await;
    site.ok(&["pause", "route:r0"]);
    for round in 0..3 {
        site.db.insert(rows(round * 1200..(round + 1) * 1200)).await;
        site.wait_for("/routes/r7/cursor", |cursor| cursor.as_u64() > Some(round as u64 * 1200)).await;
        site.kill();
        site.start().await;
    }
    assert_eq!(assert_shares(&site, 1, 3600).await["r0"]["cursor"], 0);
    site.ok(&["resume", "route:r0"]);
    assert_shares(&site, 0, 3600).await;
    let own = Vec::from_iter((7..3600).step_by(CLINICS).map(|number| format!("u{number}")));
    assert_eq!(uuids(&site.lines("r7.jsonl", own.len()).await), own);

    site.ok(&["seek", "route:r7", "3000"]);
    assert_eq!(uuids(&site.lines("r7.jsonl", own.len() + 10).await)[own.len()..], own[50..]);
    assert_shares(&site, 8, 3600).await;
}

#[tokio::test]
async fn an_event_writes_nothing_for_the_routes_that_drop_it() {
    let mut site = Site::running(&clinics("V0")).await;
    let url = site.journal.clone().unwrap_or(format!("sqlite://{}", site.path("feedweir.db").display()));
    let (engine, table) = if site.journal.is_some() {
        (Engine::Postgres, "feedweir_journal.cursors")
    } else {
        (Engine::Sqlite, "cursors")
    };
    let (mut journal, mut events) = (Database::connect(engine, &url).await, 0);
    let own_cursors = format!("select cast(sum(seq) as bigint) from {table} where kind = 'route'");
    // On a busy machine a route may be taken for slow now and then, and saves its own cursor for a while.
    eventually("an event that moves no route's own cursor", async || {
        let before = journal.number(&format!("select coalesce(({own_cursors}), -1)")).await;
        site.db.insert(rows(events..events + 1)).await;
        events += 1;
        assert_shares(&site, 0, events).await;
        let after = journal.number(&own_cursors).await;
        if before == after { Ok(()) } else { Err(format!("{before} became {after}")) }
    })
    .await;
}

#[tokio::test]
async fn a_route_that_hangs_or_fails_holds_up_no_clinic() {
    let bad = "filters = ['puppet']\nsettings.puppet.always = 'sleep:600000'
        [routes.failing]\nsources = ['app']\nfilters = ['puppet']\nsettings.puppet.always = 'error'
        [sandbox]\ntimeout = '1h'\n";
    let mut site = Site::running(&(bad.to_owned() + &clinics("V0"))).await;
    site.db.insert(rows(0..300)).await;
    assert_eq!(assert_shares(&site, 0, 300).await["main"]["cursor"], 0);
    assert_has(site.wait_for_state("/routes/failing", "paused").await, &["10 events in a row failed"]);
    site.stop().await;
}

#[tokio::test]
async fn a_change_to_one_clinic_leaves_the_others_running() {
    // Each instance of this filter says when it starts.
    let watched = "filters = ['puppet']\nsettings.puppet.on_configure = 'say:a new instance'\n";
    let mut site = Site::running(&(watched.to_owned() + &clinics("V0"))).await;
    site.db.insert(rows(0..CLINICS)).await;
    site.entries(CLINICS).await;
    let instances =
        |site: &Site| site.log().matches("route \"main\", filter \"puppet\": a new instance").count();
    let before = instances(&site);
    assert!(before > 0, "{}", site.log());

    site.reconfigure(&(watched.to_owned() + &clinics("V1"))).await;
    site.db.insert(rows(CLINICS..CLINICS + 2)).await;
    site.entries(CLINICS + 2).await;
    assert_shares(&site, 1, CLINICS + 2).await;
    site.wait_for("/routes/r0/entries", |entries| entries == 2).await;
    assert_eq!(instances(&site), before);
}
