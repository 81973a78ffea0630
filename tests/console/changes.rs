//! The pages that change the configuration and the plugins. In a cluster they change nothing.

use std::os::unix::fs::PermissionsExt;

use reqwest::Method;

use crate::support::console::{CONFIGURER, Session, Shown};
use crate::support::network::TEMPLATE;
use crate::support::*;

async fn parent(more: &str) -> (Site, Session) {
    let mut site = Site::new("").await;
    site.environment.push(("CLINIC_TAG".into(), "from-the-environment".into()));
    site.with_sites(&format!("{more}\n{CONFIGURER}"));
    site.start().await;
    let console = site.configuring().await;
    (site, console)
}

fn at(place: &str, subject: &str) -> Row {
    Row::new(&format!("of-{subject}"))
        .subject(subject)
        .with(json!({"catchment": place, "parent-uuid": subject}))
}

fn token(page: &Shown) -> String {
    page.html.split_once("id=\"token\">").unwrap_or_else(|| panic!("{page}")).1[..48].into()
}

#[tokio::test]
async fn a_routes_page_writes_what_was_previewed_and_keeps_the_rest_of_the_file() {
    let own = "filters = ['catchment', 'puppet'] # mine\nsettings.catchment = { pattern = 'A', tag = true }\nsettings.puppet = { tag = '${CLINIC_TAG}' }";
    let unused =
        "[plugins.lookup]\nmodule = 'puppet'\nsettings = { api_key = 'hush', url = 'https://me:hush@host/' }";
    let (mut site, console) = parent(&format!("{own}\n{unused}")).await;
    site.db.insert([at("A", "p1"), at("B", "p2"), at("B", "p3"), at("${B}", "p3")]).await;
    site.routed("main", 4).await;
    let form = console.open("route.html?name=main").await;
    assert!(form.html.contains("comes from the environment") && !form.html.contains("from-the-environment"));

    assert!(
        !console.submit(&form, ">Preview<", &[("do", "add:lookup")]).await.html.contains("hush")
            && !form.html.contains("hush")
    );

    let fields = [
        ("settings.catchment:pattern", "A\r\nB\r\n${B}\r\n"),
        ("settings.catchment:tag", ""),
        ("settings.puppet", "mended = true"),
    ];
    let (before, preview) = (site.read("feedweir.toml"), console.preview("main", &fields).await);
    assert_has(
        &preview,
        &[
            "More patients would go out: 2 patients that the route does not get now. It has 1, and would have 3",
            "events tried 4",
        ],
    );
    assert_eq!(site.read("feedweir.toml"), before);
    assert_has(console.apply(&preview).await, &["Applied, as version 2"]);
    let after = before
        .replace("{ pattern = 'A', tag = true }", "{ pattern = [\"A\", \"B\", \"$${B}\"] }")
        .replace("'${CLINIC_TAG}' }", "'${CLINIC_TAG}', mended = true }");
    assert_eq!(site.read("feedweir.toml"), after);
    site.db.insert([at("${B}", "p4")]).await;
    assert_eq!(uuids(&site.entries(2).await), ["of-p1", "of-p4"]);
    assert_has(site.ok(&["audit", "--client", "boss"]), &["preview --apply", "main: version 2"]);

    assert_has(
        console.submit(&form, ">Preview<", &[("do", "preview")]).await,
        &["The route has changed since you opened"],
    );
    assert_has(console.preview("main", &[]).await, &["Nothing differs"]);
    assert_has(
        console.preview("main", &[("settings.puppet", "mended = true\nwho = 1")]).await,
        &["unknown field `who`", "who = 1"],
    );
    let preview = console.preview("main", &[("filter", "puppet"), ("id", "p9")]).await;
    assert_has(&preview, &["It takes away the filter catchment", "No kept event of this route has that id"]);
    site.reload(|site| site.write("feedweir.toml", after.clone() + "[readers.new]\nroute = 'main'\n")).await;
    assert_has(console.apply(&preview).await, &["has changed since it was read"]);
    assert_has(site.read("feedweir.toml"), &["[readers.new]", "'catchment', 'puppet'"]);
}

#[tokio::test]
async fn a_change_to_shared_feeds_is_for_this_route_alone_unless_it_is_asked_for_all() {
    let (mut site, console) =
        parent("feeds = 'feeds.json'\n[routes.other]\nsources = ['app']\nfeeds = 'feeds.json'").await;
    let shared = site.read("feeds.json");
    assert_has(
        console.preview("main", &[("links.0", "/patient/{uuid}?v=full")]).await,
        &["write each as name = template"],
    );
    let fields =
        [("links.0", "self = /r/{uuid}?v=full"), ("feedWriter.0", "touch-parent"), ("new-kind", "Visit")];
    console.apply(&console.preview("main", &fields).await).await;
    assert_eq!(site.read("feeds.json"), shared);
    site.db.insert([at("A", "p1")]).await;
    let entries = site.entries(2).await;
    assert_eq!(
        [&entries[0]["links"], &entries[1]["uuid"]],
        [&json!({"self": "/r/of-p1?v=full"}), &json!("p1")]
    );

    console.apply(&console.preview("main", &[("feedWriter.0", ""), ("enabled.1", "off")]).await).await;
    let own: Value = serde_json::from_str(&site.read("feeds/main.json")).unwrap();
    assert_eq!(own["feedConfigurations"][1], json!({"kind": "Visit", "enabled": false}));
    assert_has(console.apply(&console.preview_revert(1).await).await, &["Applied, as version 4"]);
    assert!(!site.path("feeds/main.json").exists());

    let preview = console.preview("main", &[("enabled.0", "off"), ("shares-feeds", "on")]).await;
    assert_has(&preview, &["Route main", "Route other", "1 would stop going out on other"]);
    console.apply(&preview).await;
    assert_eq!(site.read("feeds.json"), shared.replace("true", "false"));
    assert_has(console.preview_revert(1).await, &["It turns on the feed of *: main, other"]);
    assert!(!site.log().contains("held"));
}

#[tokio::test]
async fn no_revert_in_the_console_changes_where_data_goes_or_who_may_read_it() {
    let (site, console) = parent("").await;
    let usual = site.read("feedweir.toml");
    site.write("other.json", site.read("feeds.json"));
    site.write("sites/a.toml", "[routes.a]\ntemplate = 'clinic'\nsettings.catchment.pattern = 'A'\n[clients.a]\ntoken = 'a-token'\nscopes = ['feed:a']");
    site.wait_for_state("/routes/a", "running").await;
    let own = site.read("sites/a.toml");
    for (file, text, refused) in [
        ("feedweir.toml", usual.replace("entries.jsonl", "elsewhere.jsonl"), "[sinks.archive]"),
        (
            "feedweir.toml",
            usual.replace("[routes.main]", "[routes.main]\natom.public = true"),
            "`atom.public` of route \"main\"",
        ),
        (
            "feedweir.toml",
            usual.replace("[routes.main]", "[routes.main]\nfeeds = 'other.json'"),
            "the path `feeds`",
        ),
        (
            "feedweir.toml",
            usual.clone() + "[clients.old]\ntoken = 'an-old-secret'\nscopes = ['admin']",
            "[clients.old]",
        ),
        (
            "feedweir.toml",
            usual.clone()
                + "[sinks.out]\nroute = 'main'\ntype = 'webhook'\nurl = 'http://127.0.0.1:1/an-old-secret'",
            "[sinks.out]",
        ),
        ("sites/a.toml", own.replace("'feed:a'", "'feed:a', 'feed:main'"), "[clients.a]"),
    ] {
        let mended = site.read(file);
        site.reload(|site| site.write(file, &text)).await;
        let version = site.get("/admin/status").await["config"]["version"].as_u64().unwrap();
        site.reload(|site| site.write(file, &mended)).await;
        let preview = console.preview_revert(version).await;
        assert!(!preview.html.contains(">Apply<") && !preview.html.contains("an-old-secret"));
        assert_has(&preview, &[refused, &format!("feedweir config revert {version}")]);
        assert_has(console.apply(&preview).await, &["may not change", refused]);
        assert_eq!(site.read(file), mended);
    }
    assert!(!console.open("history.html").await.html.contains("an-old-secret"));

    site.reload(|site| {
        site.write("feedweir.toml", usual.replace(TEMPLATE, &format!("{TEMPLATE}atom.public = true\n")))
    })
    .await;
    let fields = [("name", "b"), ("settings.catchment:pattern", "B")];
    assert_has(
        console.submit(&console.open("new-site.html").await, "Add the site", &fields).await,
        &["may not change `atom.public`"],
    );
    assert!(!site.path("sites/b.toml").exists());
}

#[tokio::test]
async fn without_the_scope_or_with_read_only_files_it_shows_the_lines_and_writes_nothing() {
    let (site, configuring) = parent("").await;
    site.add_site("a", "catchment.pattern=A");
    let headed = "[routes.r]\ntemplate = 'clinic'\n[routes.r.settings.catchment]\npattern = 'A'\n";
    site.reload(|site| site.write("sites/r.toml", headed)).await;
    let lines = site.console().await.preview("r", &[("settings.catchment:pattern", "B")]).await;
    assert_has(lines, &["[routes.r.settings.catchment]\npattern = [\"B\"]"]);
    let (admin, before) = (site.console().await, [site.read("feedweir.toml"), site.read("sites/a.toml")]);
    let preview = admin.preview("main", &[("filter", "puppet")]).await;
    assert_has(&preview, &["[routes.main]\nfilters = [\"puppet\"]"]);
    assert_eq!(admin.apply(&preview).await.status, 403);
    for (page, action) in [("site.html", "rotate"), ("site.html", "retire"), ("plugins.html", "")] {
        let fields = [("csrf", &*preview.proof()), ("name", "a"), ("confirmation", "a"), ("do", action)];
        assert_eq!(admin.follow(admin.request(Method::POST, page).form(&fields)).await.status, 403);
    }
    assert_eq!(upload(&admin, "new.wasm", PUPPET, "").await.status, 403);
    let shown = admin
        .submit(
            &admin.open("new-site.html").await,
            "Show its file",
            &[("name", "b"), ("settings.catchment:pattern", "B")],
        )
        .await;
    assert_has(shown, &["The site is not added yet", "sites/b.toml", "scopes = [\"feed:b\"]"]);

    std::fs::set_permissions(site.path("feedweir.toml"), PermissionsExt::from_mode(0o444)).unwrap();
    let preview = configuring.preview("main", &[("filter", "puppet")]).await;
    assert_has(&preview, &["may not write feedweir.toml", "filters = [\"puppet\"]"]);
    assert_has(configuring.apply(&preview).await, &["may not write feedweir.toml"]);
    assert_eq!([site.read("feedweir.toml"), site.read("sites/a.toml")], before);
    assert!(!site.path("sites/b.toml").exists() && !site.path("plugins/new.wasm").exists());
}

#[tokio::test]
#[ignore = "needs PostgreSQL, which tests/run starts"]
async fn in_a_cluster_it_shows_the_lines_and_writes_nothing() {
    let mut site = Site::new("").await;
    site.journal = Some(Database::create(Engine::Postgres, site.dir.path()).await.url);
    site.configure(CONFIGURER);
    site.start().await;
    let (console, before) = (site.configuring().await, site.read("feedweir.toml"));
    let preview = console.preview("main", &[("filter", "puppet")]).await;
    assert_has(&preview, &["In a cluster", "filters = [\"puppet\"]"]);
    assert_has(console.apply(&preview).await, &["In a cluster"]);
    assert_eq!(site.read("feedweir.toml"), before);
}

#[tokio::test]
async fn a_site_is_added_rotated_and_retired() {
    let (site, console) = parent("").await;
    let add = async |name: &str, pattern: &str| {
        console
            .submit(
                &console.open("new-site.html").await,
                "Add the site",
                &[("name", name), ("settings.catchment:pattern", pattern)],
            )
            .await
    };
    assert_has(add("a", "").await, &["pattern"]);
    assert!(!site.path("sites/a.toml").exists());
    let first = token(&add("a", "A").await);
    assert_has(add("A", "A").await, &["exists already"]);
    let rotate = async |fields: &[(&str, &str)]| {
        token(&console.submit(&console.open("site.html?name=a").await, "Rotate the token", fields).await)
    };
    let second = rotate(&[("do", "rotate")]).await;
    assert_eq!(site.answer_to("a", "recent", &first).await, 200);
    let third = rotate(&[("do", "rotate"), ("now", "on")]).await;
    for (token, status) in [(&first, 401), (&second, 401), (&third, 200)] {
        assert_eq!(site.answer_to("a", "recent", token).await, status);
    }

    add("b", "B").await;
    assert_has(console.open("sites.html?find=NEW").await.html, &["site.html?name=b"]);
    assert!(!console.open("sites.html?find=NEW").await.html.contains("site.html?name=a"));
    assert_has(console.apply(&console.preview_revert(2).await).await, &["Applied"]);
    assert_eq!(site.answer_to("a", "recent", &third).await, 200);
    assert_has(console.open("sites.html").await, &["never retired: b"]);
    for name in ["a", "b"] {
        let page = console.open(&format!("site.html?name={name}")).await;
        assert_has(
            console.submit(&page, "Retire the site", &[("do", "retire"), ("confirmation", "c")]).await,
            &["Nothing was retired"],
        );
        assert_has(
            console.submit(&page, "Retire the site", &[("do", "retire"), ("confirmation", name)]).await,
            &["is retired"],
        );
    }
    assert_eq!(site.answer_to("a", "recent", &third).await, 401);
    assert_eq!(site.ok(&["status", "--check"]), "");
}

async fn upload(console: &Session, file: &str, wasm: &[u8], replace: &str) -> Shown {
    let part = |name: &str| format!("--part\r\nContent-Disposition: form-data; name={name}\r\n\r\n");
    let proof = console.open("plugins.html").await.proof();
    let start = format!(
        "{}{proof}\r\n{}{replace}\r\n{}",
        part("csrf"),
        part("replace"),
        part(&format!("file; filename=\"{file}\""))
    );
    let body = [start.as_bytes(), wasm, b"\r\n--part--\r\n"].concat();
    console
        .follow(
            console
                .request(Method::POST, "upload.html")
                .header("content-type", "multipart/form-data; boundary=part")
                .body(body),
        )
        .await
}

#[tokio::test]
async fn a_plugin_is_uploaded_chosen_replaced_and_rolled_back() {
    let (mut site, console) = parent("").await;
    let (one, two) = (wasm::padded(wasm::tagging("one"), 2 * MIB), wasm::tagging("two"));
    for (file, wasm, why) in [
        ("own.wasm", &b"text"[..], "cannot be the plugin \"own\""),
        ("own.py", &one, "is not named NAME.wasm"),
        ("own (1).wasm", &one, "not a valid name"),
        ("catchment.wasm", &one, "There is a plugin \"catchment\" already"),
    ] {
        assert_has(upload(&console, file, wasm, "").await, &[why]);
    }
    assert_eq!(site.path("plugins").read_dir().unwrap().count(), 1);
    assert_has(upload(&console, "../own.WASM", &one, "").await, &["of own is loaded", "Nothing uses it yet"]);
    console.apply(&console.preview("main", &[("filter", "own")]).await).await;
    assert_has(upload(&console, "own.wasm", &two, "").await, &["would run at once for main"]);
    let builder = include_bytes!("../../plugins/prebuilt/sub-resource.wasm");
    assert_has(upload(&console, "own.wasm", builder, "yes").await, &["Nothing was changed"]);
    let earlier = console.preview("main", &[("writer", "touch-parent")]).await;
    let page = upload(&console, "own.wasm", &two, "yes").await;
    assert_has(console.apply(&earlier).await, &["A plugin's file has changed since this preview"]);
    site.db.insert([Row::new("a")]).await;
    site.entries(1).await;
    assert_has(
        console.submit(&page, &format!("Roll back to {:.12}", wasm::digest(&one)), &[]).await,
        &["is loaded"],
    );
    site.db.insert([Row::new("b")]).await;
    let entries = site.entries(2).await;
    assert_has(&entries[0]["tags"], &["two"]);
    assert_has(&entries[1]["tags"], &["one"]);

    site.write("plugins/upper.WASM", &two);
    site.wait_for_plugin("upper", &two).await;
}
