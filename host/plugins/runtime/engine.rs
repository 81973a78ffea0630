//! Sets up the engine that all plugins share.

use std::collections::HashMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use anyhow::{Context, Result, ensure};
use parking_lot::Mutex;
use tracing::warn;
use wasmtime::component::Linker;
use wasmtime::{Cache, CacheConfig, Config, Engine};

use super::abi;
use super::instance::Host;
use super::ticker::Ticker;
use crate::model::text::causes;
use crate::plugins::{Module, Origin};

/// A slot holds the module of one digest, for as long as anything uses it.
type Slot = Arc<Mutex<Weak<Module>>>;

pub(crate) struct Runtime {
    linker: Linker<Host>,
    ticker: Arc<Ticker>,
    cache_dir: Option<PathBuf>,
    modules: Mutex<HashMap<String, Slot>>,
}

impl Runtime {
    /// The cache holds native code, so it is not used if it lies where plugins are dropped.
    pub fn new(cache_dir: Option<&Path>, plugin_dirs: &[PathBuf]) -> Result<Arc<Self>> {
        let cache = cache_dir.and_then(|dir| {
            let unusable =
                |error| warn!("plugins are compiled at every start: {}: {}", dir.display(), causes(&error));
            open_cache(dir, plugin_dirs).map_err(unusable).ok()
        });
        let cache_dir = cache_dir.filter(|_| cache.is_some()).map(Path::to_owned);
        let mut config = Config::new();
        config.epoch_interruption(true).cache(cache);
        let engine = Engine::new(&config)?;

        let mut linker = Linker::new(&engine);
        wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
        abi::add_log(&mut linker)?;
        super::processing::add_lookup(&mut linker)?;

        Ok(Arc::new(Self { linker, ticker: Ticker::start(engine)?, cache_dir, modules: Mutex::default() }))
    }

    /// Reads and compiles a plugin, on threads of its own. The same bytes give the same module.
    pub async fn load(self: Arc<Self>, origin: Origin) -> Result<Arc<Module>> {
        let (send, receive) = tokio::sync::oneshot::channel();
        // In a shared pool, a small plugin would wait for a large one. No one waits for these
        // threads either, so the program can stop in the middle of a long compilation.
        let pool =
            rayon::ThreadPoolBuilder::new().thread_name(|_| "compile".into()).panic_handler(drop).build()?;
        pool.spawn(move || drop(send.send(self.load_here(&origin))));
        receive.await.context("the compiler crashed on it")?
    }

    fn load_here(&self, origin: &Origin) -> Result<Arc<Module>> {
        let wasm = origin.read()?;
        let digest = crate::plugins::digest(&wasm);
        let slot = self.slot(&digest);
        let mut slot = slot.lock();
        if let Some(module) = slot.upgrade() {
            return Ok(module);
        }
        self.cache_dir.iter().for_each(|cache| super::user_cache::take_over(&digest, cache));
        let module = Arc::new(Module::compile(&self.linker, self.ticker.clone(), &wasm, digest)?);
        *slot = Arc::downgrade(&module);
        Ok(module)
    }

    fn slot(&self, digest: &str) -> Slot {
        let mut modules = self.modules.lock();
        let in_use = |slot: &Slot| Arc::strong_count(slot) > 1 || slot.lock().strong_count() > 0;
        modules.retain(|_, slot| in_use(slot));
        modules.entry(digest.to_owned()).or_default().clone()
    }
}

fn open_cache(dir: &Path, plugin_dirs: &[PathBuf]) -> Result<Cache> {
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let parent = real(dir.parent().unwrap_or(dir));
    let is_among_plugins = plugin_dirs.iter().any(|plugins| parent.starts_with(real(plugins)));
    ensure!(!is_among_plugins, "it is inside a plugin folder");
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
    let mut config = CacheConfig::new();
    config.with_directory(std::path::absolute(dir)?);
    Ok(Cache::new(config)?)
}
