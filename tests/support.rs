pub mod atom_client;
#[macro_use]
pub mod database;
pub mod brokers;
pub mod console;
pub mod emr;
pub mod ferroehr;
pub mod fhir;
pub mod guide;
pub mod journal_bytes;
pub mod kafka;
pub mod network;
pub mod openmrs;
pub mod proxy;
pub mod receiver;
pub mod site;
pub mod synced;
pub mod tail;
pub mod wasm;

use std::time::{Duration, Instant};

pub use atom_client::AtomClient;
pub use database::{Database, Engine, Row};
pub use serde_json::{Value, json};
pub use site::Site;

pub const PUPPET: &[u8] = include_bytes!("fixtures/puppet.wasm");
pub const MIB: usize = 1 << 20;

/// A debug build on a busy machine takes minutes to compile a Python plugin.
fn patience() -> Duration {
    Duration::from_secs(
        std::env::var("FEEDWEIR_TEST_PATIENCE").map_or(300, |seconds| seconds.parse().unwrap()),
    )
}

/// Waits for a value. On a timeout, shows what was last seen instead.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Result<T, String>) -> T {
    let begun = Instant::now();
    loop {
        match look().await {
            Ok(value) => return value,
            Err(seen) if begun.elapsed() > patience() => {
                panic!("waited in vain for {what}: {seen:.3000}")
            }
            Err(_) => {
                tokio::time::sleep(
                    (begun.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
                )
                .await
            }
        }
    }
}

/// Whether this is `tests/run --long`, in which soaks and repeats run at their full length.
pub fn is_long_run() -> bool {
    std::env::var_os("FEEDWEIR_TEST_LONG").is_some()
}

/// How often to repeat something: a few times in a usual run, and many in a long one.
pub fn repeats(usual: usize, long: usize) -> usize {
    if is_long_run() { long } else { usual }
}

/// What `tests/run` has set up.
pub fn provided(variable: &str) -> String {
    std::env::var(variable).unwrap_or_else(|_| panic!("{variable} is not set: use tests/run"))
}

pub fn each(entries: &[Value], member: &str) -> Vec<String> {
    entries.iter().map(|entry| entry[member].as_str().unwrap().to_owned()).collect()
}

pub fn uuids(entries: &[Value]) -> Vec<String> {
    each(entries, "uuid")
}

pub fn numbered(prefix: &str, numbers: std::ops::Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("{prefix}{number}")).collect()
}

#[track_caller]
pub fn assert_has(text: impl ToString, parts: &[&str]) {
    let text = match text.to_string() {
        quoted if quoted.starts_with('"') => serde_json::from_str(&quoted).unwrap_or(quoted),
        text => text,
    };
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text:.5000}");
    }
}

/// Runs another program, which must succeed, and gives what it printed.
pub async fn succeeds(command: &mut tokio::process::Command) -> String {
    let output = command.kill_on_drop(true).output().await.unwrap();
    let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{command:?}: {said}");
    said
}

/// One of `tests/clients`.
pub fn python(script: &str) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(provided("FEEDWEIR_TEST_PYTHON"));
    command.arg("-B").arg(format!("{}/tests/clients/{script}", env!("CARGO_MANIFEST_DIR")));
    command
}
