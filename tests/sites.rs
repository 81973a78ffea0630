//! The `site` commands.

use std::os::unix::fs::PermissionsExt;

use sha2::{Digest, Sha256};

use crate::support::network::*;
use crate::support::*;

async fn parent() -> Site {
    let mut site = Site::new("").await;
    site.with_sites("");
    site
}

fn placed(uuid: &str, place: &str) -> Row {
    Row::new(uuid).with(json!({"catchment": place}))
}

fn rotate(site: &Site, flags: &[&str]) -> String {
    site.json(&[&["site", "rotate", "a"], flags].concat())["token"].as_str().unwrap().into()
}

#[tokio::test]
async fn a_site_is_added_with_the_router_stopped_or_running_and_reads_only_its_own() {
    let mut site = parent().await;
    let a = site.add_site("a", "catchment.pattern=A${HOME}\"");
    let hash = hex::encode(Sha256::digest(&a));
    assert_has(
        site.read("sites/a.toml"),
        &["template = \"clinic\"", &format!("token_sha256 = [\"{hash}\"]"), "$${HOME}"],
    );
    assert!(!site.read("sites/a.toml").contains(&a));
    assert_eq!(site.path("sites/a.toml").metadata().unwrap().permissions().mode() & 0o777, 0o644);

    // The admin's shell lacks a secret that the router has.
    site.environment.push(("APP_URL".into(), site.db.url.clone()));
    site.source = "url = '${APP_URL}'".into();
    site.with_sites("");
    site.start().await;
    site.environment.clear();
    site.db.insert([placed("of-a", "A${HOME}\""), placed("of-b", "B")]).await;
    let added = site.json(&["site", "add", "b.2", "--template", "clinic", "--set", "catchment.pattern=B"]);
    let b = added["token"].as_str().unwrap();
    assert_eq!(
        [site.answer_to("b.2", "recent", b).await, site.answer_to("a", "recent", b).await],
        [200, 403]
    );
    assert_eq!(site.answer_to("a", "recent", &hash).await, 401);
    assert_has(
        &AtomClient::new(site.url("/a/ws/atomfeed/all/recent"), &a).entries(1).await[0].content,
        &["of-a"],
    );

    let mut child = Site::bare(Engine::Sqlite).await;
    child.source_type = "atom";
    child.source = added["child"].as_str().unwrap().split_once("type = \"atom\"\n").unwrap().1.into();
    child.configure("");
    child.start().await;
    assert_has(&child.entries(1).await[0]["links"], &["of-b"]);
}

#[tokio::test]
async fn bad_input_gets_a_clear_error_and_changes_no_file() {
    let mut site = parent().await;
    site.start().await;
    site.add_site("a", "catchment.pattern=A");
    let file = site.read("sites/a.toml");
    let add = |name: &'static str, template: &'static str, settings: &[&'static str]| {
        [
            vec!["site", "add", name, "--template", template],
            settings.iter().flat_map(|setting| ["--set", *setting]).collect(),
        ]
        .concat()
    };
    let good = "catchment.pattern=B";
    for (command, said) in [
        (add("A", "clinic", &[good]), "the site \"a\" exists already"),
        (add("main", "clinic", &[good]), "the route \"main\" exists already"),
        (add("admin", "clinic", &[good]), "the client \"admin\" exists already"),
        (add("../b", "clinic", &[good]), "is not a valid name"),
        (add("b", "clinik", &[good]), "no template \"clinik\" (did you mean \"clinic\"?)"),
        (add("b", "clinic", &[]), "`pattern` is missing"),
        (add("b", "clinic", &["catchment.location=B"]), "unknown field `location`"),
        (add("b", "clinic", &[good, "catchmnt.tag=true"]), "no such plugin (did you mean \"catchment\"?)"),
        (add("b", "clinic", &[good, "match.deny=[]"]), "does not use the plugin \"match\""),
        (add("b", "clinic", &[good, good]), "is set twice"),
        (vec!["site", "rotate", "aa"], "there is no site \"aa\""),
        (vec!["site", "retire", "aa"], "there is no site \"aa\""),
        (vec!["site", "retire", "main"], "\"main\" is no site"),
        (vec!["site", "retire", ""], "is not a valid name"),
    ] {
        assert_has(site.fails(&command), &[said]);
    }
    site.reload(|site| site.write("sites/reader.toml", "[readers.r]\nroute = 'a'")).await;
    assert_has(
        site.fails(&["site", "retire", "a"]),
        &["reader.toml:2: readers.r.route names the route \"a\""],
    );
    assert_eq!((site.path("sites").read_dir().unwrap().count(), site.read("sites/a.toml")), (2, file));

    site.stop().await;
    for (top, said) in [
        ("", "write include = [\"sites/*.toml\"]"),
        ("include = ['/proc/sites/*.toml']", "cannot write /proc/sites/b.toml"),
    ] {
        site.top = top.into();
        site.configure(TEMPLATE);
        assert_has(site.fails(&add("b", "clinic", &[good])), &[said]);
    }
}

#[tokio::test]
async fn the_old_token_works_until_the_new_one_is_first_used() {
    let mut site = parent().await;
    site.start().await;
    let first = site.add_site("a", "catchment.pattern=A");
    let original =
        format!("# Ask for Achieng.\n{}allow_from = ['127.0.0.1'] # the VPN\n", site.read("sites/a.toml"));
    site.reload(|site| site.write("sites/a.toml", &original)).await;
    let (second, third) = (rotate(&site, &[]), rotate(&site, &[]));
    assert_has(site.read("sites/a.toml"), &["# Ask for Achieng.\n[routes.a]", "# the VPN"]);
    assert_has(site.ok(&["site", "list"]), &["its new token has not been used yet"]);
    for (token, answer) in
        [(&first, 200), (&second, 200), (&first, 401), (&second, 200), (&third, 200), (&second, 401)]
    {
        assert_eq!(site.answer_to("a", "recent", token).await, answer);
    }
    site.wait_for_log("it is a token of client \"a\" that was replaced").await;
    assert!(!site.log().contains(&first));

    let fourth = rotate(&site, &[]);
    assert!(!site.read("sites/a.toml").contains(&hex::encode(Sha256::digest(&second))));
    // A leaked token ends even while the files are refused.
    site.write("sites/broken.toml", "[routes");
    let fifth = rotate(&site, &["--now"]);
    assert_eq!(
        [site.answer_to("a", "recent", &third).await, site.answer_to("a", "recent", &fourth).await],
        [401; 2]
    );
    site.reload(|site| std::fs::remove_file(site.path("sites/broken.toml")).unwrap()).await;
    assert_eq!(site.answer_to("a", "recent", &fifth).await, 200);
    site.kill();
    site.write("sites/a.toml", original);
    site.start().await;
    assert_eq!(site.answer_to("a", "recent", &first).await, 401);
    assert_has(site.fails(&["status", "--check"]), &["site a: its token was replaced or retired"]);
}

#[tokio::test]
async fn a_site_is_not_retired_past_a_damaged_file_and_loses_the_token_of_one_that_has_gone() {
    let mut site = parent().await;
    site.start().await;
    let [a, b] = ["a", "b"].map(|name| site.add_site(name, "catchment.pattern=A"));
    let [of_a, of_b] = ["sites/a.toml", "sites/b.toml"].map(|name| site.read(name));
    site.write("sites/a.toml", format!("{of_a}oops"));
    assert_has(site.fails(&["site", "retire", "a"]), &["a.toml is not a whole site"]);
    std::fs::remove_file(site.path("sites/a.toml")).unwrap();
    site.ok(&["site", "retire", "a"]);
    site.reload(|site| site.write("sites/a.toml", of_a)).await;
    assert_eq!(site.answer_to("a", "recent", &a).await, 401);

    // A site that was renamed by hand keeps its token when the old name is retired.
    site.write("sites/c.toml", of_b.replace(".b]", ".c]").replace("feed:b", "feed:c"));
    std::fs::remove_file(site.path("sites/b.toml")).unwrap();
    site.ok(&["site", "retire", "b"]);
    site.wait_for_state("/routes/c", "running").await;
    assert_eq!(site.answer_to("c", "recent", &b).await, 200);
}

#[tokio::test]
async fn a_retired_site_is_gone_at_once_and_its_name_starts_empty() {
    let mut site = parent().await;
    site.start().await;
    let [old, other] = ["a", "b"].map(|name| site.add_site(name, "catchment.pattern=A"));
    site.db.insert([placed("of-the-old-clinic", "A")]).await;
    site.wait_for("/routes/a/entries", |entries| entries == 1).await;
    assert_eq!(site.answer_to("a", "recent", &old).await, 200);
    site.ok(&["pause", "a"]);
    // Even while another file keeps the configuration from being reloaded.
    site.write("sites/broken.toml", "[routes");
    site.wait_for_state("/config", "stale").await;
    site.ok(&["site", "retire", "a"]);
    assert_eq!(
        [site.answer_to("a", "recent", &old).await, site.answer_to("b", "recent", &other).await],
        [401, 200]
    );
    std::fs::remove_file(site.path("sites/broken.toml")).unwrap();
    assert!(!site.path("sites/a.toml").exists());

    let new = site.add_site("a", "catchment.pattern=B");
    let status = site.get("/admin/status").await;
    assert_eq!(
        [&status["routes"]["a"]["entries"], &status["clients"]["a"]["last_seen"]],
        [&json!(0), &Value::Null]
    );
    site.db.insert([placed("of-the-new-clinic", "B")]).await;
    let entries = AtomClient::new(site.url("/a/ws/atomfeed/all/recent"), &new).entries(1).await;
    assert_has(&entries[0].content, &["of-the-new-clinic"]);

    // A file that is deleted by hand leaves entries that the next site of that name must not read.
    site.stop().await;
    std::fs::remove_file(site.path("sites/b.toml")).unwrap();
    let add = ["site", "add", "b", "--template", "clinic", "--set", "catchment.pattern=C"];
    assert_has(site.fails(&add), &["`feedweir site retire b` deletes them"]);
    site.ok(&["site", "retire", "b"]);
    site.ok(&add);
    site.start().await;
    assert_eq!(site.wait_for("/routes/b", |route| route["cursor"] == 2).await["entries"], 0);
}

#[tokio::test]
async fn the_status_of_many_sites_is_one_screen_with_what_needs_attention_first() {
    let mut site = parent().await;
    let count = repeats(100, 1000);
    for number in 0..count {
        let hash = hex::encode(Sha256::digest(number.to_string()));
        let route = format!("[routes.s{number}]\ntemplate = 'clinic'\nsettings.catchment.pattern = 'A'");
        site.write(
            &format!("sites/s{number}.toml"),
            format!("{route}\n[clients.s{number}]\ntoken_sha256 = ['{hash}']\nscopes = ['feed:s{number}']"),
        );
    }
    site.start().await;
    site.wait_for("/routes", |routes| {
        routes.as_object().unwrap().values().all(|route| route["state"] == "running")
    })
    .await;
    assert_eq!(site.ok(&["status", "--check"]), "");
    site.ok(&["pause", "s7"]);
    assert_eq!(site.fails(&["status", "--check"]), "route s7: paused\n");
    let screen = site.ok(&["status"]);
    assert_has(screen.lines().nth(1).unwrap(), &["s7", "paused"]);
    assert_has(&screen, &[&format!("({count})")]);
    assert!(
        screen.lines().count() < 15 && site.ok(&["status", "--all"]).lines().count() > 2 * count,
        "{screen}"
    );

    site.reload(|site| site.configure(&TEMPLATE.replace("filters = ['catchment']", ""))).await;
    let screen = site.ok(&["status"]);
    assert_eq!(screen.matches("its line `filters` has gone").count(), 1, "{screen}");
    assert_eq!(site.fails(&["status", "--check"]).lines().count(), count);
}
