//! Reads the TOML file and the feed configurations that it names.

mod clients;
mod database;
mod document;
mod feeds;
mod plugins;
pub(crate) mod presets;
mod routes;
mod server;
mod sinks;
mod sources;
mod table;
mod values;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

pub(crate) use clients::{Client, Scope};
pub(crate) use database::{Database, Engine};
pub(crate) use document::{Place, Problem, Problems, read_text};
pub(crate) use feeds::PluginName;
pub(crate) use plugins::{PluginDefinition, Sandbox, Settings};
pub(crate) use routes::{Dialect, Route};
pub(crate) use server::Server;
pub(crate) use sinks::{Destination, Sink};
pub(crate) use sources::{Field, Source, SqlSource};
pub(crate) use table::{NAME_RULE, is_name};

use crate::model::Secret;
use document::Document;
use table::Table;

pub(crate) const DEFAULT_FILE: &str = "feedweir.toml";

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Config {
    pub plugin_dirs: Vec<PathBuf>,
    pub server: Server,
    pub journal: Journal,
    pub sandbox: Sandbox,
    pub plugins: IndexMap<String, PluginDefinition>,
    pub sources: IndexMap<String, Source>,
    pub routes: IndexMap<String, Arc<Route>>,
    pub sinks: IndexMap<String, Sink>,
    pub clients: IndexMap<String, Client>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Journal {
    pub file: PathBuf,
}

impl Journal {
    /// Compiled plugins are kept beside the journal, in a place that feedweir can write to.
    pub fn cache_dir(&self) -> PathBuf {
        self.file.with_file_name("feedweir-cache")
    }
}

/// As much as could be read. With problems it is good for finding more of them, and no more.
pub(crate) struct Reading {
    pub config: Option<Config>,
    pub problems: Problems,
    /// Every file that was read, or should have been.
    pub files: Vec<PathBuf>,
}

impl Reading {
    pub fn of(path: &Path) -> Self {
        Self::from(Document::open(path))
    }

    /// For commands that have their uses with no configuration.
    pub fn or_empty(path: &Path) -> Self {
        let is_absent = path == Path::new(DEFAULT_FILE) && !path.exists();
        Self::from(if is_absent { Document::new(path, Some(String::new())) } else { Document::open(path) })
    }

    fn from(document: Document) -> Self {
        let config = Table::root(&document).map(Config::read);
        let (problems, files) = document.finish();
        Self { config, problems, files }
    }

    pub fn valid(self) -> Result<Config, Problems> {
        self.config.filter(|_| self.problems.is_empty()).ok_or(self.problems)
    }
}

impl Config {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        Reading::of(path).valid()
    }

    fn read(mut root: Table<'_>) -> Self {
        let default_dirs = vec![root.resolve("plugins")];
        let sandbox = Sandbox::read(&mut root.table("sandbox"), Sandbox::default());
        let journal = read_journal(root.table("journal"));
        let source_names = root.names("sources");
        let route_names = root.names("routes");
        let config = Self {
            plugin_dirs: root.get("plugin_dirs").unwrap_or(default_dirs),
            server: Server::read(root.table("server")),
            plugins: root.each("plugins", |name, table| PluginDefinition::read(name, table, sandbox)),
            sources: sources::read_all(&mut root, &journal),
            routes: root.each("routes", |_, table| Route::read(table, &source_names).map(Arc::new)),
            sinks: sinks::read_all(&mut root, &route_names, &journal),
            clients: root.each("clients", |_, table| Client::read(table, &route_names)),
            journal,
            sandbox,
        };
        drop(root);
        config
    }
}

fn read_journal(mut table: Table<'_>) -> Journal {
    let file = match table.get("url") {
        Some(Database::Sqlite(file)) => Some(file),
        Some(_) => table.refuse("url", "must start with sqlite://"),
        None => None,
    };
    Journal { file: file.unwrap_or_else(|| table.resolve("feedweir.db")) }
}

/// Where the router listens, and an admin token. An admin's shell seldom holds the secrets of the
/// sources, and the file may have been broken since the router read it, so the rest is not read.
pub(crate) fn admin_access(path: &Path) -> anyhow::Result<(Server, Vec<Secret>)> {
    let document = Document::open(path);
    let mut access = None;
    if let Some(mut root) = Table::root(&document) {
        root.allow_other_keys();
        let server = Server::read(root.table("server"));
        let server_is_known = !document.has_problems();
        let routes = root.names("routes");
        let clients = root.each("clients", |_, table| Client::read(table, &routes));
        let admins = clients.into_values().filter(|client| client.scopes.contains(&Scope::Admin));
        let tokens: Vec<Secret> = admins.filter_map(|client| client.token).collect();
        access = (server_is_known && !tokens.is_empty()).then_some((server, tokens));
    }
    let (problems, _) = document.finish();
    match access {
        Some(access) => Ok(access),
        None if !problems.is_empty() => Err(problems.into()),
        None => anyhow::bail!(
            "{} has no admin token: add [clients.admin] with a token and scopes = [\"admin\"]",
            path.display()
        ),
    }
}
