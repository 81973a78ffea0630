//! The bundled plugins: as they are built into the program, and as `tests/run` has just built them.

use std::collections::BTreeSet;
use std::path::Path;

use sha2::{Digest, Sha256};

use crate::support::*;

const KISUMU: &str = "KE%Kisumu%Nyando%Ahero%40101";
const SIAYA: &str = "KE%Siaya%Bondo%Usenge%40609";

macro_rules! on_both_builds {
    ($name:ident) => {
        mod $name {
            #[tokio::test]
            async fn prebuilt() {
                super::$name(String::new()).await;
            }

            #[tokio::test]
            #[ignore = "needs the wasm32 target, with which tests/run builds the plugins"]
            async fn fresh() {
                super::$name(format!(
                    "plugin_dirs = ['{}']",
                    crate::support::provided("FEEDWEIR_TEST_FRESH_PLUGINS")
                ))
                .await;
            }
        }
    };
}

/// One route for each pair of a plugin's name and settings. Gives the entries of each.
async fn filter(top: String, filters: &[(&str, &str)], rows: Vec<Row>) -> Vec<Vec<Value>> {
    let mut site = Site::new("").await;
    site.top = top;
    let route = |(index, (name, settings))| {
        format!(
            "[routes.r{index}]\nsources = ['app']\nfilters = ['{name}']\nsettings.'{name}' = {settings}
             [sinks.r{index}]\nroute = 'r{index}'\ntype = 'file'\npath = 'r{index}.jsonl'\n"
        )
    };
    site.configure(&filters.iter().copied().enumerate().map(route).collect::<String>());
    let count = rows.len();
    site.db.insert(rows).await;
    site.start().await;
    let mut all = Vec::new();
    for index in 0..filters.len() {
        let route = site.wait_for(&format!("/routes/r{index}"), |route| route["cursor"] == count).await;
        all.push(site.lines(&format!("r{index}.jsonl"), route["entries"].as_u64().unwrap() as usize).await);
    }
    all
}

on_both_builds!(catchment_follows_openmrs_and_fails_closed);
async fn catchment_follows_openmrs_and_fails_closed(top: String) {
    let at = |uuid, place: &str| Row::new(uuid).with(json!({"catchment": place}));
    let rows = vec![
        at("here", KISUMU),
        at("shouted", &KISUMU.to_uppercase()),
        at("there", SIAYA),
        at("short", "KE%Kisumu"),
        at("long", &format!("{KISUMU}%x")),
        at("starred", "*%*%*%*%*"),
        Row::new("moved").with(json!({"catchment": SIAYA, "previous-catchment": KISUMU})),
        Row::new("unplaced"),
        Row::new("cohort").kind("org.openmrs.Cohort"),
        Row::new("by-class").kind("org.openmrs.Location"),
        Row::new("by-category").kind("visittype"),
        at("placed-metadata", SIAYA).kind("org.openmrs.Location"),
    ];
    let filters = [
        ("catchment", "{ pattern = 'KE%Kisumu%*%*%*' }"),
        ("catchment", "{ pattern = ['KE%Siaya%*%*%*', '*%*'], shared = ['org.openmrs.Cohort'], tag = true }"),
        ("catchment", "{ pattern = 'x', unplaced = 'keep' }"),
        ("atomfeed.locationFeedFilterStrategy", "{}"),
        ("atomfeed.locationFeedFilterStrategy", "{ pattern = 'KE%Kisumu%*%*%*' }"),
    ];
    let out = filter(top, &filters, rows).await;
    assert_eq!(uuids(&out[0]), ["here", "shouted", "moved", "by-class", "by-category"]);
    assert_eq!(uuids(&out[1]), ["there", "short", "moved", "cohort", "placed-metadata"]);
    assert_eq!(uuids(&out[2]), ["unplaced", "cohort", "by-class", "by-category"]);
    assert_eq!((out[3].len(), uuids(&out[4])), (12, uuids(&out[0])));
    assert_eq!(
        [&out[0][0]["tags"], &out[1][2]["tags"], &out[3][0]["tags"]],
        [&json!([]), &json!([SIAYA]), &json!([KISUMU])]
    );
}

on_both_builds!(match_applies_its_globs);
async fn match_applies_its_globs(top: String) {
    let composition = |uuid, template: Value| {
        Row::new(uuid).kind("COMPOSITION").with(json!({"template_id": template, "n": 249}))
    };
    let rows = vec![
        composition("vitals", json!("vital_signs.v1")),
        composition("notes", json!("notes.v1")),
        composition("deleted", Value::Null).action("DELETED"),
        composition("deleted-notes", json!("notes.v1")).action("DELETED"),
        composition("attested", Value::Null),
        Row::new("folder").kind("FOLDER").action("DELETED"),
    ];
    let filters = [
        ("match", "{}"),
        ("match", "{ allow = [{ kind = 'COMPOSITION', template_id = 'vital_signs*' }], deny = [] }"),
        ("match", "{ allow = [{ kind = 'COMPOSITION', template_id = 'vital_signs*' }], missing = 'pass' }"),
        (
            "match",
            "{ allow = [{ n = 249 }], deny = [{ template_id = ['x', 'notes.v?'] }, { kind = 'F*', action = 'DELETED' }] }",
        ),
    ];
    let out = filter(top, &filters, rows).await;
    assert_eq!(out[0].len(), 6);
    assert_eq!(uuids(&out[1]), ["vitals", "deleted"]);
    assert_eq!(uuids(&out[2]), ["vitals", "deleted", "attested"]);
    assert_eq!(uuids(&out[3]), ["vitals", "deleted", "attested"]);
}

on_both_builds!(an_accent_is_the_same_however_it_is_encoded);
async fn an_accent_is_the_same_however_it_is_encoded(top: String) {
    let spellings = ["Vi\u{1ec7}t", "Vie\u{323}\u{302}t", "Vi\u{ea}\u{323}t"];
    let at =
        |uuid, place| Row::new(uuid).with(json!({"catchment": place, "locations": format!("|{place}|")}));
    let rows = vec![at("a", spellings[0]), at("b", spellings[1]), at("c", spellings[2]), at("other", "Viet")];
    let settings = spellings.map(|place| {
        [
            ("catchment", format!("{{ pattern = '{place}' }}")),
            ("catchment", format!("{{ locations = ['{}'] }}", place.to_uppercase())),
            ("match", format!("{{ allow = [{{ catchment = '{place}' }}] }}")),
            ("match", format!("{{ deny = [{{ catchment = '{}' }}] }}", place.replace('t', "?"))),
        ]
    });
    let filters = Vec::from_iter(settings.iter().flatten().map(|(name, own)| (*name, own.as_str())));
    for (out, (_, settings)) in filter(top, &filters, rows).await.iter().zip(&filters) {
        let wanted: &[&str] = if settings.contains("deny") { &["other"] } else { &["a", "b", "c"] };
        assert_eq!(uuids(out), wanted, "{settings}");
    }
}

on_both_builds!(sub_resource_and_touch_parent_lead_to_the_parent);
async fn sub_resource_and_touch_parent_lead_to_the_parent(top: String) {
    let mut site = Site::new("").await;
    site.top = top;
    site.configure(
        "feeds = 'feeds.json'
         [plugins.by-subject]\nmodule = 'sub-resource'\nsettings = { attribute = 'subject' }
         [plugins.touch-visit]\nmodule = 'touch-parent'
         settings = { attribute = 'visit', kind = 'Visit', title = 'V', category = 'visit', links = { z = '/v/{uuid}', a = '/a' } }",
    );
    let feed = |kind, builder, writer| json!({"kind": kind, "enabled": true, "linkTemplates": {"rest": "/{parent-uuid}/{uuid}"}, "feedBuilder": builder, "feedWriter": writer});
    let feeds = [feed("Name", "sub-resource", "touch-parent"), feed("Obs", "by-subject", "touch-visit")];
    site.write("feeds.json", json!({"feedConfigurations": feeds}).to_string());
    let obs = |uuid| Row::new(uuid).kind("Obs").subject("s");
    site.db
        .insert([
            Row::new("n").kind("Name").with(json!({"parent-uuid": "p/1"})),
            obs("o1").with(json!({"visit": "v"})),
            obs("o2"),
        ])
        .await;
    site.start().await;

    let entries = site.entries(5).await;
    assert_eq!(
        site::uuids_and_actions(&entries),
        ["n CREATED", "p/1 UPDATED", "o1 CREATED", "v UPDATED", "o2 CREATED"]
    );
    assert_eq!(each(&entries, "category"), ["Name", "patient", "Obs", "visit", "Obs"]);
    assert_eq!(
        [0, 1, 2].map(|index| &entries[index]["links"]["rest"]),
        ["/p%2F1/n", "/ws/rest/v1/patient/p%2F1?v=full", "/s/o1"]
    );
    assert_eq!(entries[3]["links"].to_string(), r#"{"z":"/v/v","a":"/a"}"#);
}

#[test]
fn the_prebuilt_plugins_were_built_from_these_sources() {
    fn list(root: &Path, path: &Path, lines: &mut BTreeSet<String>) {
        if path.is_file() {
            let digest = hex::encode(Sha256::digest(std::fs::read(path).unwrap()));
            lines.insert(format!("{digest}  {}", path.strip_prefix(root).unwrap().display()));
        } else if !path.ends_with("target") {
            path.read_dir().unwrap().for_each(|child| list(root, &child.unwrap().path(), lines));
        }
    }
    let (root, mut now) = (Path::new(env!("CARGO_MANIFEST_DIR")), BTreeSet::new());
    for folder in ["wit", "plugin-sdk/rust", "plugin-sdk/crate", "plugins/src", "tests/plugins"] {
        list(root, &root.join(folder), &mut now);
    }
    let built: BTreeSet<String> =
        include_str!("../plugins/prebuilt/inputs.sha256").lines().map(String::from).collect();
    let changed: Vec<_> = now.symmetric_difference(&built).collect();
    assert!(changed.is_empty(), "run plugins/build: {changed:#?}");
}
