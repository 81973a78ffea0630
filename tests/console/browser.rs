//! The console in Chromium, under an accessibility checker.

use std::time::Duration;

use crate::support::site::ADMIN_TOKEN;
use crate::support::*;

#[tokio::test]
#[ignore = "needs Chromium, which tests/run installs"]
async fn in_a_browser_an_admin_adds_a_site_narrows_it_sees_the_effect_and_undoes_it() {
    let mut site = Site::bare(Engine::Sqlite).await;
    site.spawn(&["demo", "--dir", ".", "--listen", "127.0.0.1:0"]);
    site.wait_for_log("Ctrl-C").await;
    let (log, before) = (site.log(), site.read("feedweir.toml"));
    let link = log.split_whitespace().find(|word| word.contains("/admin/")).unwrap();
    succeeds(python("drive_demo.py").arg(link)).await;
    assert_has(site.read("sites/nyando.toml"), &["settings.catchment = { pattern = [\"KE%Kisumu%*%*%*\"] }"]);
    assert!(!site.read("sites/nyando.toml").contains("filters") && !site.path("feeds").exists());
    assert_eq!(site.read("feedweir.toml"), before);
    assert!(!site.log().contains("held"));
}

#[tokio::test]
#[ignore = "needs Chromium, which tests/run installs"]
async fn in_a_browser_an_admin_finds_the_cause_previews_the_cure_and_retries() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>\"'</pre><script>alert(1)</script>";
    let say = json!(format!("say:{MARKUP}"));
    let routes = |mended: bool| {
        format!(
            "filters = ['puppet']\nsettings.puppet = {{ mended = {mended}, always = {say} }}\nexpose = ['note']\n[readers.analytics]\nroute = 'main'
             [routes.ahero]\nsources = ['app']\nfilters = ['catchment']\nsettings.catchment.pattern = 'KE%Kisumu%Ahero'"
        )
    };
    let mut site = Site::running(&routes(false)).await;
    let hostile = Row::new(MARKUP).kind(MARKUP).subject("patient-1");
    let place = json!({"catchment": "KE%Kisumu%Ahero Town", "مدينة": "عمان", "منطقة": "شمال"});
    site.db
        .insert([
            Row::new("patient-2").with(json!({"catchment": "KE%Kisumu%Ahero"})),
            Row::new("patient-1").subject("patient-1").with(place),
            hostile.clone().with(json!({"note": MARKUP})),
            hostile.trick(&format!("error:{MARKUP}")),
        ])
        .await;
    site.parked(1).await;
    site.routed("ahero", 4).await;
    site.reconfigure(&routes(true)).await;
    let said = succeeds(python("drive_console.py").args([&site.url("/admin/"), ADMIN_TOKEN, MARKUP])).await;
    assert_has(
        said,
        &["[routes.ahero]\n", "settings.catchment.pattern = [\"KE%Kisumu%Ahero\", \"KE%Kisumu%Ahero Town\"]"],
    );
    site.parked(0).await;
    site.entries(5).await;
}

#[tokio::test]
#[ignore = "needs Chromium, which tests/run installs"]
async fn in_a_browser_the_overview_of_many_routes_fits_a_screen_and_never_moves() {
    let route = |number| {
        let filter = if number < 60 { "puppet" } else { "match" };
        format!(
            "[routes.r{number}]\nsources = ['app']\nfilters = ['{filter}']\nsettings.match.allow = [{{ ward = 'none' }}]\n"
        )
    };
    let mut site = Site::running(&(0..repeats(100, 1000)).map(route).collect::<String>()).await;
    site.db.insert([Row::new("bad").trick("error:no")]).await;
    site.parked(60).await;
    let mut driver = python("drive_overview.py");
    let watching = succeeds(driver.args([&site.url("/admin/"), ADMIN_TOKEN]));
    let traffic = async {
        loop {
            site.db.insert([Row::new("good").with(json!({"drop": "no"}))]).await;
            tokio::time::sleep(Duration::from_millis(400)).await;
        }
    };
    tokio::select! {
        _ = watching => {}
        () = traffic => {}
    }
    let audit = site.get("/admin/audit?limit=2").await;
    let audit = audit["audit"].as_array().unwrap();
    assert_eq!(
        [each(audit, "action"), each(audit, "target")],
        [["resume", "pause"], ["route:r45", "route:r45"]]
    );
}
