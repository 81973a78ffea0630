//! Edits a route in many ways, and asks what has gone missing.

use super::*;
use crate::supervisor::find_plugins;

const FEEDS: &str = r#"{"feedFilterBeans": ["guard"], "feedConfigurations": [
    {"kind": "*", "enabled": true}, {"kind": "Hiv", "enabled": false}, {"kind": "Obs", "enabled": true, "feedWriter": "redact"}]}"#;

struct Site(tempfile::TempDir);

impl Site {
    fn new() -> Self {
        let site = Self(tempfile::tempdir().unwrap());
        site.write("feeds.json", FEEDS);
        site
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.0.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    /// Returns the route's narrowing, and what is missing from `known`. A `!` marks what always holds.
    fn look(&self, route: &str, known: &Narrowing) -> (Narrowing, String) {
        let start = "plugin_dirs = ['own', 'common']\n[sources.app]\ntype = 'sql'\nurl = 'sqlite://a.db'\n[routes.r]\nsources = ['app']";
        let start = if route.starts_with("# no folders") { start.split_once('\n').unwrap().1 } else { start };
        self.write("feedweir.toml", &format!("{start}\n{route}"));
        let config = Config::load(&self.0.path().join("feedweir.toml")).unwrap();
        let now = Current {
            config: &config,
            route: &config.routes["r"],
            files: &find_plugins(&config.plugin_dirs),
            is_site: false,
        };
        let next = Narrowing::of(now, known);
        let line =
            |missing: &Missing| format!("{}{}", if missing.always_holds { "!" } else { "" }, missing.what);
        let missing = listed(known.missing_from(&next, now).iter().map(line));
        (next, missing)
    }
}

#[track_caller]
fn assert_missing(found: &str, expected: &str, case: &str) {
    assert!(found.starts_with(expected) && found.is_empty() == expected.is_empty(), "{case}: {found:?}");
}

#[test]
fn a_line_that_is_absent_is_missing_and_any_other_value_is_a_decision() {
    let with = |more: &str| format!("filters = ['match']\n{more}");
    let named = |more: &str| format!("filters = ['own']\n[plugins.own]\n{more}");
    let (deny, both) = (with("settings.match.deny = []"), with("settings.match = { allow = [], deny = [] }"));
    let in_own_table = with("[plugins.match]\nsettings.deny = []");
    let lost_deny = "filter \"match\" has lost its setting `deny`";
    let rules = |rules: &[&str]| {
        with(
            &rules
                .iter()
                .flat_map(|rule| ["[[routes.r.settings.match.deny]]\n", rule, "\n"])
                .collect::<String>(),
        )
    };
    let lost_line = "filter \"match\" has lost its setting `deny.";
    for (before, after, expected) in [
        (rules(&["a = 1", "b = 2"]), rules(&["a = 1"]), lost_line),
        (rules(&["a = 1\nb = 2"]), rules(&["a = 1"]), lost_line),
        (rules(&["a = 1"]), rules(&[""]), lost_line),
        (rules(&["a = 1"]), rules(&["b = 1"]), ""),
        (rules(&["a = 1", "b = 2"]), with("settings.match.deny = [{ a = 1 }]"), ""),
        (with("settings.match.deny = [{ a = 1 }, { b = 2 }]"), with("settings.match.deny = [{ a = 1 }]"), ""),
        (
            with("settings.match.deny.a = 1\nsettings.match.deny.b = 1"),
            with("settings.match.deny.a = 2"),
            lost_line,
        ),
        (
            "feeds = 'feeds.json'\nsettings.redact.x = 1".into(),
            "feeds = 'feeds.json'".into(),
            "writer \"redact\" has lost",
        ),
        (with(""), String::new(), "its line `filters` has gone, which named \"match\""),
        (deny.clone(), "settings.match.deny = []".into(), "!its line `filters` has gone"),
        (deny.clone(), "filters = []\nsettings.match.deny = []".into(), ""),
        (deny.clone(), "filters = ['catchment']".into(), ""),
        ("filters = ['match', 'catchment']".into(), with(""), ""),
        ("filters = []".into(), String::new(), ""),
        ("filters = ['guard']".into(), "feeds = 'feeds.json'".into(), ""),
        (deny.clone(), with(""), lost_deny),
        (deny.clone(), with("[routes.r.settings.match]"), lost_deny),
        (deny.clone(), with("[routes.r.settings]"), lost_deny),
        (deny.clone(), with("settings.match = {}"), ""),
        (deny.clone(), with("settings = {}"), ""),
        (deny.clone(), with("settings.match.deny = [{}]"), ""),
        (both, with("settings.match = { allow = [] }"), lost_deny),
        (deny.clone(), in_own_table.clone(), ""),
        (in_own_table.clone(), deny.clone(), ""),
        (in_own_table.clone(), with(""), lost_deny),
        (in_own_table.clone(), with("[plugins.match]\nsettings = {}"), ""),
        (format!("{deny}\n[plugins.match]\nsettings.deny = []"), in_own_table, lost_deny),
        (named("module = 'match'"), named(""), "filter \"own\" has lost its line `module`"),
        (named("module = 'match'\nsettings.deny = []"), named("module = 'catchment'"), ""),
        ("feeds = 'feeds.json'".into(), String::new(), "its line `feeds` has gone"),
    ] {
        let site = Site::new();
        let (known, _) = site.look(&before, &Narrowing::default());
        assert_missing(&site.look(&after, &known).1, expected, &format!("{before:?} to {after:?}"));
        assert_eq!(site.look(&before, &known).1, "");
    }
}

#[test]
fn a_feed_configuration_can_lose_its_filters_and_its_writers() {
    let lost_writer = "the feed of Obs in feeds.json has lost its writer";
    for (from, to, expected) in [
        (r#""feedFilterBeans": ["guard"], "#, "", "feeds.json has lost its filters, \"guard\""),
        (r#"["guard"]"#, "null", "feeds.json has lost its filters"),
        (r#"["guard"]"#, "[]", ""),
        (r#", "feedWriter": "redact""#, "", lost_writer),
        (r#""kind": "Obs""#, r#""kind": "Other""#, lost_writer),
        (r#"true, "feedWriter": "redact""#, "false", ""),
        (r#"{"kind": "Hiv", "enabled": false}, "#, "", "feeds.json has lost the feed that turned off Hiv"),
        ("false", "true", ""),
        ("redact", "", ""),
        ("redact", "atomfeed.DefaultFeedWriter2_0", ""),
    ] {
        let site = Site::new();
        let (known, _) = site.look("feeds = 'feeds.json'", &Narrowing::default());
        site.write("feeds.json", &FEEDS.replace(from, to));
        assert_missing(&site.look("feeds = 'feeds.json'", &known).1, expected, from);
    }
}

#[test]
fn nothing_stands_in_for_a_filters_file() {
    let (site, route) = (Site::new(), "filters = ['match']");
    let (mut known, _) = site.look(route, &Narrowing::default());
    for folder in ["common", "own"] {
        site.write(&format!("{folder}/match.wasm"), "");
        let missing;
        (known, missing) = site.look(route, &known);
        assert_eq!(missing, "");
    }
    site.write("plugins/match.wasm", "");
    assert_missing(
        &site.look(&format!("# no folders\n{route}"), &known).1,
        "the line `plugin_dirs` has gone",
        "",
    );
    for (folder, stand_in) in [("own", "common/match.wasm would"), ("common", "the bundled one would")] {
        std::fs::remove_file(site.0.path().join(folder).join("match.wasm")).unwrap();
        let (_, missing) = site.look(route, &known);
        assert!(missing.starts_with("!the file own/match.wasm") && missing.contains(stand_in), "{missing}");
    }
}

#[test]
fn falling_back_on_a_template_is_missing_and_another_template_is_a_decision() {
    let with = |own: &str, template: &str| {
        format!("template = 't'\n{own}\n[templates.t]\n{template}\n[templates.u]\nfilters = ['match']")
    };
    let (own_deny, filters) = ("settings.match.deny = []", "filters = ['match']");
    let deny = format!("{filters}\n{own_deny}");
    let lost_deny = "filter \"match\" has lost its setting `deny`";
    for (before, after, expected) in [
        (with("", filters), with("", ""), "its line `filters` has gone"),
        (with("", filters), with("", "filters = []"), ""),
        (with("", filters), with("filters = []", filters), ""),
        (
            with("filters = ['match', 'guard']", filters),
            with("", filters),
            "its line `filters` has gone, which named \"guard\"",
        ),
        (with(filters, ""), with("", filters), ""),
        (with(filters, ""), filters.into(), "its line `template` has gone"),
        (
            with("feeds = 'feeds.json'", "feeds = 'all.json'"),
            with("", "feeds = 'all.json'"),
            "its line `feeds` has gone",
        ),
        (with(own_deny, &deny), with("", &deny), lost_deny),
        (with(own_deny, &deny), with("settings.match = {}", &deny), ""),
        (with(own_deny, filters), with("", &deny), ""),
        (with("", &deny), with("", filters), lost_deny),
        (with("", &deny), with(own_deny, filters), ""),
        (with("", &deny), with("", &deny).replacen("'t'", "'u'", 1), ""),
    ] {
        let site = Site::new();
        site.write("all.json", r#"{"feedConfigurations": []}"#);
        let (known, _) = site.look(&before, &Narrowing::default());
        assert_missing(&site.look(&after, &known).1, expected, &format!("{before} => {after}"));
    }
}
