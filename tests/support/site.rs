//! A folder with a configuration, an application's database and a feedweir.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};

use reqwest::{Method, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use super::{AtomClient, Database, Engine, PUPPET, Value, eventually};

pub const ADMIN_TOKEN: &str = "admin-token-for-tests";

pub struct Site {
    pub dir: TempDir,
    pub address: SocketAddr,
    pub db: Database,
    /// The parts of the configuration that `configure` puts around the route's lines.
    pub top: String,
    /// A PostgreSQL URL. `tests/run` runs the tests a second time, with one for each site.
    pub journal: Option<String>,
    pub node: &'static str,
    pub server: String,
    pub source_type: &'static str,
    pub source: String,
    pub environment: Vec<(String, String)>,
    /// This command, such as `prlimit`, starts feedweir.
    pub runs_under: &'static [&'static str],
    /// Compiling the same few plugins for each test would take most of the suite's time.
    pub shares_cache: bool,
    process: Option<Child>,
    log: Arc<Mutex<String>>,
}

pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

/// Below the range that the system hands out, so that nothing takes it while feedweir restarts.
pub fn free_address() -> SocketAddr {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    let first = u16::try_from(std::process::id() % 20).unwrap() * 1000 + 10_000;
    let candidates = std::iter::repeat_with(|| {
        SocketAddr::from((Ipv4Addr::LOCALHOST, first + NEXT.fetch_add(1, Ordering::Relaxed)))
    });
    candidates.take(1000).find(|address| TcpListener::bind(address).is_ok()).unwrap()
}

pub fn http() -> reqwest::ClientBuilder {
    #[allow(deprecated, reason = "it is the provider that the program is built with")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().no_proxy().tls_certs_only([])
}

impl Site {
    /// With no outbox table yet.
    pub async fn bare(engine: Engine) -> Self {
        let dir = TempDir::new().unwrap();
        let db = Database::create(engine, dir.path()).await;
        let source = format!("url = '{}'", db.url);
        let [top, server] = Default::default();
        let mut journal = None;
        if std::env::var_os("FEEDWEIR_TEST_POSTGRES_JOURNAL").is_some() {
            journal = Some(Database::create(Engine::Postgres, dir.path()).await.url);
        }
        Self {
            dir,
            address: free_address(),
            db,
            top,
            journal,
            node: "a",
            server,
            source_type: "sql",
            source,
            environment: Vec::new(),
            runs_under: &[],
            shares_cache: true,
            process: None,
            log: Arc::default(),
        }
    }

    /// With an outbox and the plugin `puppet`, and not yet running.
    pub async fn on(engine: Engine, route: &str) -> Self {
        let site = Self::bare(engine).await;
        site.write("plugins/puppet.wasm", PUPPET);
        site.configure("");
        site.ok(&["outbox", "install", "app"]);
        site.configure(route);
        site
    }

    pub async fn new(route: &str) -> Self {
        Self::on(Engine::Sqlite, route).await
    }

    pub async fn running(route: &str) -> Self {
        let mut site = Self::new(route).await;
        site.start().await;
        site
    }

    pub async fn with_feeds(route: &str, feeds: Value) -> Self {
        let mut site = Self::new(&format!("feeds = 'feeds.json'\n{route}")).await;
        site.write("feeds.json", serde_json::json!({"feedConfigurations": feeds}).to_string());
        site.start().await;
        site
    }

    /// The source `app`, the route `main` and the sink `archive`. `route` goes on from the route's
    /// `sources`, and may add tables of its own.
    pub fn configure(&self, route: &str) {
        let Self { top, address, server, source_type, source, .. } = self;
        let config = format!(
            "{top}\n[server]\nlisten = '{address}'\n{server}\n\
             [clients.admin]\ntoken = '{ADMIN_TOKEN}'\nscopes = ['admin']\n\
             [sources.app]\ntype = '{source_type}'\n{source}\n\
             [sinks.archive]\nroute = 'main'\ntype = 'file'\npath = 'entries.jsonl'\n\
             [routes.main]\nsources = ['app']\n{route}\n"
        );
        let Some(journal) = &self.journal else { return self.write("feedweir.toml", config) };
        let config = if config.contains("[journal]") { config } else { config + "[journal]\n" }
            .replace("[journal]", &format!("[journal]\nurl = '{journal}'"))
            .replace("[server]", &format!("[server]\nnode = '{}'", self.node))
            .replace("type = 'file'", "type = 'file'\nnode = 'a'");
        self.write("feedweir.toml", config);
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// In place.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn command(&self, arguments: &[&str]) -> Command {
        let words = [self.runs_under, &[env!("CARGO_BIN_EXE_feedweir")], arguments].concat();
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(self.dir.path()).envs(self.environment.clone());
        command
    }

    pub fn cli(&self, arguments: &[&str]) -> Ran {
        let output = self.command(arguments).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ran { code: output.status.code().unwrap(), out, err }
    }

    #[track_caller]
    pub fn ok(&self, arguments: &[&str]) -> String {
        let Ran { code, out, err } = self.cli(arguments);
        assert_eq!(code, 0, "{arguments:?}: {out}{err}");
        out
    }

    #[track_caller]
    pub fn json(&self, arguments: &[&str]) -> Value {
        serde_json::from_str(&self.ok(&[arguments, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    pub fn fails(&self, arguments: &[&str]) -> String {
        let Ran { code, out, err } = self.cli(arguments);
        assert_eq!(code, 1, "{arguments:?}: {out}{err}");
        err + &out
    }

    pub fn spawn(&mut self, arguments: &[&str]) {
        assert!(self.process.is_none());
        let cache = concat!(env!("CARGO_TARGET_TMPDIR"), "/compiled-plugins");
        std::fs::create_dir_all(cache).unwrap();
        if self.shares_cache && !self.path("feedweir-cache").is_symlink() {
            std::os::unix::fs::symlink(cache, self.path("feedweir-cache")).unwrap();
        }
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = self.command(arguments);
        self.process = Some(
            command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap(),
        );
        let log = self.log.clone();
        std::thread::spawn(move || {
            BufReader::new(reader)
                .lines()
                .for_each(|line| log.lock().unwrap().extend([&line.unwrap(), "\n"]));
        });
    }

    pub async fn start(&mut self) {
        self.spawn(&["run"]);
        eventually("feedweir to be ready", async || {
            assert_eq!(self.process.as_mut().unwrap().try_wait().unwrap(), None, "feedweir ended");
            let reply = self.anonymous("/ready").send().await.and_then(reqwest::Response::error_for_status);
            reply.map(drop).map_err(|error| error.to_string())
        })
        .await;
        if self.journal.is_some() && self.node == "a" {
            let has_its_share = |status: &Value| {
                let stages = ["sources", "routes", "sinks"]
                    .into_iter()
                    .flat_map(|part| status[part].as_object().unwrap().values());
                stages.into_iter().all(|stage| stage["state"] != "standby")
            };
            self.wait_for("", has_its_share).await;
        }
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(self.process.as_ref().unwrap())
    }

    /// With SIGTERM, which must end it cleanly.
    pub async fn stop(&mut self) {
        kill_process(self.pid(), Signal::TERM).unwrap();
        let process = self.process.as_mut().unwrap();
        let status =
            eventually("feedweir to stop", async || process.try_wait().unwrap().ok_or_else(String::new))
                .await;
        self.process = None;
        assert_eq!(status.code(), Some(0));
    }

    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }

    pub fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub async fn wait_for_log(&self, text: &str) {
        eventually(
            text,
            async || if self.log().contains(text) { Ok(()) } else { Err("no such line".into()) },
        )
        .await;
    }

    /// Makes a change to the configuration, and waits until it is in force.
    pub async fn reload(&self, change: impl FnOnce(&Self)) {
        let reloads = || self.log().matches("the configuration is reloaded").count();
        let before = reloads();
        change(self);
        eventually("a reload", async || if reloads() > before { Ok(()) } else { Err("none".into()) }).await;
    }

    pub async fn reconfigure(&self, route: &str) {
        self.reload(|site| site.configure(route)).await;
    }

    pub async fn wait_for_plugin(&self, name: &str, wasm: &[u8]) {
        let digest = super::wasm::digest(wasm);
        self.wait_for(&format!("/plugins/{name}"), |plugin| {
            plugin["digest"] == digest && plugin["state"] == "loaded"
        })
        .await;
    }

    pub fn url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        http().build().unwrap().request(method, self.url(path))
    }

    pub fn anonymous(&self, path: &str) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub fn admin(&self, method: Method, path: &str) -> RequestBuilder {
        self.request(method, path).bearer_auth(ADMIN_TOKEN)
    }

    pub async fn get(&self, path: &str) -> Value {
        self.admin(Method::GET, path).send().await.unwrap().error_for_status().unwrap().json().await.unwrap()
    }

    /// Gives the part of the status at a JSON pointer, once it passes a test.
    pub async fn wait_for(&self, pointer: &str, test: impl Fn(&Value) -> bool) -> Value {
        eventually(pointer, async || {
            let status = self.get("/admin/status").await;
            status.pointer(pointer).filter(|part| test(part)).cloned().ok_or_else(|| status.to_string())
        })
        .await
    }

    /// Gives the error that goes with the state.
    pub async fn wait_for_state(&self, pointer: &str, state: &str) -> Value {
        self.wait_for(pointer, |part| part["state"] == state).await["error"].clone()
    }

    /// Waits for the lines of a file, and insists that there are no more.
    pub async fn lines(&self, name: &str, count: usize) -> Vec<Value> {
        let what = format!("{count} lines in {name}");
        let text = eventually(&what, async || match self.read(name) {
            text if text.matches('\n').count() >= count && text.chars().last().is_none_or(|c| c == '\n') => {
                Ok(text)
            }
            text => Err(format!("{} lines: {text}", text.lines().count())),
        });
        let lines: Vec<Value> = text.await.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(lines.len(), count, "{:.3000}", uuids_and_actions(&lines).join(", "));
        lines
    }

    pub async fn entries(&self, count: usize) -> Vec<Value> {
        self.lines("entries.jsonl", count).await
    }

    /// Waits until a sink has passed so many entries.
    pub async fn delivered(&self, sink: &str, count: usize) {
        self.wait_for(&format!("/sinks/{sink}/cursor"), |cursor| cursor == count).await;
    }

    /// Waits until a route has passed so many events.
    pub async fn routed(&self, route: &str, count: usize) {
        self.wait_for(&format!("/routes/{route}/cursor"), |cursor| cursor == count).await;
    }

    pub async fn parked(&self, count: usize) -> Vec<Value> {
        self.wait_for("/journal/parked", |parked| parked == count).await;
        self.get("/admin/parked?limit=1000").await["parked"].as_array().unwrap().clone()
    }

    /// Searches the journal's files, or on PostgreSQL its rows, and gives what stands around the first find.
    pub fn find_in_journal(&self, texts: &[String]) -> Option<String> {
        let search = super::journal_bytes::Search::new(texts);
        self.journal
            .as_ref()
            .map_or_else(|| search.in_sqlite(&self.path("feedweir.db")), |url| search.in_postgres(url))
    }

    #[track_caller]
    pub fn assert_journal_lacks(&self, texts: &[String]) {
        assert_eq!(self.find_in_journal(texts), None);
    }

    /// Gives a sorted line for each recipient of an id, with its route and its count.
    pub async fn disclosed(&self, id: &str) -> Vec<String> {
        let mut counts = std::collections::BTreeMap::<_, u64>::new();
        for own in self.get(&format!("/admin/disclosures?id={id}")).await["disclosures"].as_array().unwrap() {
            let who = format!("{} {}", own["to"], own["route"]).replace('"', "");
            *counts.entry((who, own["perhaps"] == true)).or_default() += own["entries"].as_u64().unwrap();
        }
        let line =
            |((who, perhaps), count)| format!("{who} {count}{}", if perhaps { " perhaps" } else { "" });
        counts.into_iter().map(line).collect()
    }

    pub fn feed(&self, category: &str) -> AtomClient {
        AtomClient::new(self.url(&format!("/main/ws/atomfeed/{category}/recent")), ADMIN_TOKEN)
    }
}

pub fn uuids_and_actions(entries: &[Value]) -> Vec<String> {
    entries.iter().map(|entry| format!("{} {}", entry["uuid"], entry["action"]).replace('"', "")).collect()
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            eprintln!("feedweir's log:\n{:.20000}", self.log());
        }
    }
}
