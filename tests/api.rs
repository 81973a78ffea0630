use std::path::Path;

use tokio::process::Command;

use crate::support::site::ADMIN_TOKEN;
use crate::support::*;

#[tokio::test]
#[ignore = "needs schemathesis, which tests/run installs"]
async fn schemathesis_finds_no_reply_that_the_description_lacks() {
    let names = "[readers.main]\nroute = 'main'\n[sinks.main]\nroute = 'main'\ntype = 'file'\npath = 'main.jsonl'\nformat = 'cloudevents'";
    let mut site = Site::running(&format!("filters = ['puppet']\n{names}")).await;
    site.db
        .insert([Row::new("a"), Row::new("a").trick("error:no"), Row::new("a").with(json!({"drop": "no"}))])
        .await;
    site.parked(1).await;
    // Real names take it past the 404s, and no long poll keeps it waiting. No schema can say which
    // plugins exist, so what fits the schema may still be refused.
    let parameters = "'path.name' = 'main'\n'path.reader' = 'main'\n'path.route' = 'main'\n'query.wait' = 0\n'query.id' = 'a'";
    site.write(
        "schemathesis.toml",
        format!("[parameters]\n{parameters}\n[checks.positive_data_acceptance]\nenabled = false"),
    );
    let program = Path::new(&provided("FEEDWEIR_TEST_PYTHON")).with_file_name("schemathesis");
    let options = ["--seed=1", "--max-examples=15", "--phases=coverage,fuzzing", "--no-color", "--header"];
    let mut run = Command::new(program);
    run.arg("run")
        .arg(site.url("/admin/openapi.json"))
        // Its reply never ends.
        .arg("--exclude-path=/admin/tail")
        .args(options)
        .arg(format!("Authorization: Bearer {ADMIN_TOKEN}"));
    assert_has(succeeds(run.current_dir(site.dir.path()).env("NO_PROXY", "*")).await, &["passed"]);
}
