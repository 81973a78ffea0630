//! The pages that change no file.

use reqwest::Method;

use crate::support::*;

#[tokio::test]
async fn long_lists_are_paged() {
    let mut site = Site::running("").await;
    site.db
        .insert(numbered("r", 0..120).iter().flat_map(|uuid| [Row::new(uuid), Row::new(uuid).raw("{")]))
        .await;
    site.entries(120).await;
    let console = site.console().await;
    for (first, onward) in [("parked.html", "\">Next<"), ("entries.html", "\">Older<")] {
        let (mut next, mut sizes) = (Some(first.to_owned()), Vec::new());
        while let Some(name) = next {
            let html = console.open(&name).await.html;
            sizes.push(html.matches("explain.html?id=r").count());
            next = html
                .split_once(onward)
                .map(|(before, _)| before.rsplit('"').next().unwrap().replace("&amp;", "&"));
        }
        assert_eq!(sizes, [50, 50, 20]);
    }
}

#[tokio::test]
async fn a_mistake_gives_the_page_with_a_message_and_the_form_as_it_was() {
    let site = Site::running("").await;
    let console = site.console().await;
    for (page, status, title, message) in [
        ("parked.html?id=abc", 400, "Parked", "is no number"),
        ("parked.html?id=7", 404, "Parked", "Item 7 is not parked"),
        ("parked.html?stage=pipe", 400, "Parked", "must be source, route"),
        ("entries.html?route=mian&through=x", 400, "Entries of main", "did you mean \"main\""),
        ("explain.html?id=a&route=gone", 404, "Find a patient", "There is no route"),
        ("route.html?name=mian", 404, "Routes", "did you mean \"main\""),
        ("preview.html?change=old", 404, "Preview", "no longer kept"),
        ("site.html?name=main", 404, "Sites", "There is no site"),
        ("plugins.html?name=pupet", 404, "Plugins", "did you mean \"puppet\""),
        ("erase.html?id=+", 400, "Erase", "The id is empty"),
        ("tail.html?route=gone", 404, "Tail", "There is no route"),
        ("audit.html?before=x", 400, "Audit", "is no number"),
        ("history.html?before=-1", 400, "History", "is no number"),
        ("?page=x", 400, "Overview", "is no number"),
        ("new-site.html", 200, "Add a site", "[templates.clinic]"),
        ("upload.html", 405, "Method Not Allowed", "405"),
        ("nowhere.html", 404, "Not Found", "nothing at this path"),
    ] {
        let shown = console.open(page).await;
        assert_eq!(shown.status, status, "{page}");
        assert_has(&shown.html, &[&format!("<h1>{title}</h1>"), "routes.html"]);
        assert_has(shown, &[message]);
    }
    let marks = console.open("marks.html").await;
    let blank = [("do", "set"), ("id", " "), ("mark", "objection"), ("subject", "someone")];
    let refused = console.submit(&marks, "Set the mark", &blank).await;
    assert_has(&refused.html, &["Give the id", "value=\"objection\" selected", "value=\"someone\""]);
    // What a page says was done is known to that session alone, and never comes from the link.
    let others = site.console().await.open(&refused.url).await;
    assert!(!others.html.contains("Give the id") && others.html.contains("no longer known"));
}

#[tokio::test]
async fn a_retry_says_what_became_of_each_item_of_that_one_stage() {
    let route = |more: &str| format!("[routes.app]\nsources = ['app']\nfilters = ['puppet']\n{more}");
    let mut site = Site::running(&route("")).await;
    let failing = |uuid: &str| Row::new(uuid).trick("error:no");
    site.db.insert([failing("a"), failing("b").kind("Visit"), Row::new("c").raw("{")]).await;
    site.parked(3).await;
    let console = site.console().await;
    assert_has(
        console.open("").await.html,
        &["parked.html?stage=route&amp;name=app", "parked.html?stage=source&amp;name=app"],
    );
    let retry_all = async || {
        let page = console.open("parked.html?stage=route&name=app").await;
        assert!(!page.html.contains("explain.html?id=c"));
        console.submit(&page, "Retry all", &[("do", "retry")]).await.url
    };
    let told = async |url: &str, words: &[&str]| assert_has(console.open(url).await, words);
    told(
        &retry_all().await,
        &["Retried 2 items. 0 went through", "Item 2 failed again", "Item 3 failed again"],
    )
    .await;

    site.reconfigure("").await;
    assert_has(console.open("").await, &["2 items are parked for what the configuration no longer has"]);
    assert_has(site.fails(&["status", "--check"]), &["2 items are parked for what"]);
    told(&retry_all().await, &["Item 2 stays parked, since the configuration has no route \"app\""]).await;

    site.write("feeds.json", json!({"feedConfigurations": [{"kind": "Visit", "enabled": true}]}).to_string());
    site.reconfigure(&route("")).await;
    site.wait_for("/routes/app/retrying", |count| count == 0).await;
    site.reconfigure(&route("feeds = 'feeds.json'\nsettings.puppet.mended = true")).await;
    told(
        &retry_all().await,
        &["Item 2 is no longer parked, but nothing went out", "Item 3 went out, as 1 entry"],
    )
    .await;

    let (page, discard) = (console.open("parked.html").await, [("do", "discard")]);
    let (first, second) = tokio::join!(
        console.submit(&page, "Delete item 1", &discard),
        console.submit(&page, "Delete item 1", &discard)
    );
    [first, second]
        .into_iter()
        .for_each(|shown| assert_has(shown, &["Item 1 is discarded", "Nothing is parked"]));
    assert_has(
        console.submit(&page, "Delete item 1", &[("do", "retry")]).await,
        &["Item 1 is no longer parked"],
    );
}

#[tokio::test]
async fn a_mark_is_confirmed_and_lifting_it_names_what_the_sinks_missed() {
    let mut site = Site::running("").await;
    for id in numbered("a", 0..51) {
        site.admin(Method::PUT, &format!("/admin/marks/{id}/access")).send().await.unwrap();
    }
    let console = site.console().await;
    let set = console
        .submit(
            &console.open("marks.html").await,
            "Set the mark",
            &[("do", "set"), ("id", "z"), ("mark", "access")],
        )
        .await;
    assert_has(set, &["The mark access on z is set", "No kept entry has that id"]);
    site.db
        .insert([Row::new("o1").subject("z"), Row::new("o2").subject("z"), Row::new("o3").subject("y")])
        .await;
    site.delivered("archive", 3).await;
    let lifted =
        console.submit(&console.open("explain.html?id=z").await, "Serve it again", &[("do", "lift")]).await;
    assert_has(
        lifted,
        &["The mark access on z is lifted", "missed entries of it: archive (2 entries)", "feedweir replay"],
    );
}

#[tokio::test]
async fn one_search_gives_a_patients_entries_with_their_links_and_who_has_had_them() {
    let name = json!({"kind": "Name", "enabled": true, "feedWriter": "touch-parent", "linkTemplates": {"rest": "/name/{uuid}"}});
    let others: String = (0..3)
        .map(|number| format!("[routes.r{number}]\nsources = ['app']\nfilters = ['puppet']\n"))
        .collect();
    let mut site = Site::with_feeds(&others, json!([name])).await;
    let of_patient = json!({"parent-uuid": "p1", "drop": "not here"});
    site.db.insert([Row::new("n1").kind("Name").subject("").with(of_patient)]).await;
    site.delivered("archive", 2).await;
    site.routed("r2", 1).await;
    let console = site.console().await;
    assert_has(
        console.open("explain.html?id=p1").await,
        &["rest: /ws/rest/v1/patient/p1?v=full", "sink:archive"],
    );
    assert_has(console.open("explain.html?id=n1").await, &["rest: /name/n1", "3 routes dropped", "not here"]);

    site.stop().await;
    std::fs::remove_dir_all(site.path("feedweir-versions")).unwrap();
    site.write("plugins/puppet.wasm", "broken");
    site.start().await;
    assert_has(
        console.open("explain.html?id=n1").await,
        &["its plugins cannot be run again", "cannot be loaded from"],
    );
}

#[tokio::test]
async fn a_preview_that_takes_several_rounds_gives_the_totals_of_all() {
    let mut site = Site::running("filters = ['match']\nsettings.match.allow = [{ kind = 'none' }]").await;
    let row = |number: usize| {
        Row::new(&format!("o{number}")).subject(&format!("p{}", number % 10)).trick("sleep:100")
    };
    site.db.insert((0..30).map(row)).await;
    site.routed("main", 30).await;
    let preview = site.console().await.preview("main", &[("filter", "puppet")]).await;
    assert_has(
        preview,
        &["10 patients that the route does not get now", "events tried 30 would newly go out 30"],
    );
}

#[tokio::test]
async fn a_held_route_is_not_released_by_the_button_that_ends_a_pause() {
    let site = Site::running("filters = ['puppet']\nsettings.puppet.tag = 'a'").await;
    let console = site.console().await;
    let overview = console.open("").await;
    site.reconfigure("settings.puppet.tag = 'a'").await;
    assert_has(
        console.submit(&overview, "Pause route main", &[("do", "Resume")]).await,
        &["is held, and its page says why"],
    );
    let page = console.open("route.html?name=main").await;
    assert_has(&page, &["its line `filters` has gone"]);
    let preview = console.preview("main", &[("filter", "match")]).await;
    assert!(preview.to_string().contains("Route main is held") && !preview.html.contains("note good"));
    console.submit(&page, "Release route main", &[("do", "Release")]).await;
    site.wait_for_state("/routes/main", "running").await;
}
