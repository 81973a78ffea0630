use crate::support::*;

const ROUTE: &str =
    "filters = ['catchment']\nsettings.catchment = { pattern = 'KE%Kisumu', shared = ['${SHARED}'] }";

async fn with_events() -> Site {
    let mut site = Site::new(ROUTE).await;
    site.environment.push(("SHARED".into(), "from-the-environment".into()));
    site.start().await;
    let places = ["Kisumu", "Kisumu", "Siaya", "Siaya", "Siaya", "Nairobi"].into_iter().enumerate();
    site.db
        .insert(places.map(|(n, place)| {
            Row::new(&format!("u{n}")).subject(place).with(json!({"catchment": format!("KE%{place}")}))
        }))
        .await;
    site.routed("main", 6).await;
    site
}

#[track_caller]
fn counts(site: &Site, change: &[&str]) -> [u64; 5] {
    let preview = site.json(&[&["preview", "main"], change].concat());
    ["/started/count", "/stopped/count", "/changed/count", "/failing/count", "/unchanged"]
        .map(|at| preview.pointer(at).unwrap().as_u64().unwrap())
}

#[tokio::test]
async fn each_kind_of_change_is_counted_and_nothing_is_published() {
    let site = with_events().await;
    site.write("feeds.json", format!("\u{feff}{:#}", json!({"feedConfigurations": [{"kind": "*", "enabled": true, "linkTemplates": {"rest": "/{uuid}"}}]})));
    site.write("trial/catchment.wasm", wasm::tagging("new"));
    for (change, expected) in [
        (&[][..], [0, 0, 0, 0, 6]),
        (&["--filters", ""], [4, 0, 0, 0, 2]),
        (&["--set", "catchment.pattern=KE%Siaya"], [3, 2, 0, 0, 1]),
        (&["--set", "catchment.pattern=KE%Siaya", "--id", "Siaya"], [3, 0, 0, 0, 0]),
        (
            &["--set", "catchment.pattern=['KE%Siaya', 'KE%Kisumu']", "--set", "catchment.tag=true"],
            [3, 0, 2, 0, 1],
        ),
        (&["--filters", "catchment, puppet", "--set", "puppet.always=error:no"], [0, 0, 0, 2, 4]),
        (&["--feeds", "feeds.json"], [0, 0, 2, 0, 4]),
        (&["--plugin", "trial/catchment.wasm"], [4, 0, 2, 0, 0]),
    ] {
        assert_eq!(counts(&site, change), expected, "{change:?}");
    }
    assert_has(
        site.ok(&["preview", "main", "--feeds", "feeds.json"]),
        &["2 would go out changed", "Patient CREATED u0 of Kisumu", "+   link rest: /u0"],
    );
    site.ok(&["mark", "set", "Siaya", "access"]);
    assert_eq!(counts(&site, &["--filters", ""]), [1, 0, 0, 0, 2]);
    let status = site.get("/admin/status").await;
    assert_eq!(
        [
            &status["routes"]["main"]["entries"],
            &status["routes"]["main"]["dropped"],
            &status["journal"]["parked"]
        ],
        [2, 4, 0]
    );
}

#[tokio::test]
async fn its_lines_do_what_it_showed_and_hold_no_secret() {
    let site = with_events().await;
    let mut change =
        vec!["preview", "main", "--filters", "catchment,match", "--set", "catchment.pattern=KE%Siaya"];
    let lines = site.json(&change)["configuration"].as_str().unwrap().to_owned();
    assert!(lines.contains("shared = \"${AS IT IS NOW}\"") && !lines.contains("environment"), "{lines}");
    change.extend(["--set", "catchment.shared=['${literal}']"]);
    site.reconfigure(
        site.json(&change)["configuration"].as_str().unwrap().strip_prefix("[routes.main]").unwrap(),
    )
    .await;
    site.ok(&["seek", "main", "0"]);
    assert_eq!(uuids(&site.entries(5).await)[2..], ["u2", "u3", "u4"]);
}

#[tokio::test]
async fn a_change_that_cannot_work_is_named() {
    let site = with_events().await;
    site.write("feeds.json", "{\n\"feedConfigurations\": [{\"enabled\": true}]}");
    site.write("broken/catchment.wasm", "text");
    site.write("unused.wasm", wasm::tagging("x"));
    for (change, said) in [
        (["--filters", "catchmant"], "did you mean \"catchment\""),
        (["--filters", "touch-parent"], "not a filter"),
        (["--set", "catchment.patern=x"], "refuses its settings"),
        (["--set", "match.missing=pass"], "would not use the plugin \"match\""),
        (["--feeds", "feeds.json"], "configuration:2: a feed needs"),
        (["--feeds", "absent.json"], "cannot be read"),
        (["--plugin", "broken/catchment.wasm"], "not WebAssembly"),
        (["--plugin", "unused.wasm"], "would not use the plugin \"unused\""),
        (["--plugin", "feeds.json"], "is not named NAME.wasm"),
    ] {
        assert_has(site.fails(&[["preview", "main"], change].concat()), &[said]);
    }
    assert_has(site.fails(&["preview", "mian"]), &["did you mean \"main\""]);
    for setting in ["pattern=x", "catchment.pattern=['x'"] {
        assert_eq!(site.cli(&["preview", "main", "--set", setting]).code, 2);
    }
}
