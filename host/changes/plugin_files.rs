//! Finds a plugin's kept versions and puts one back, and finds the place for a new file.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use crate::config::{NAME_RULE, is_name};
use crate::model::text::{brief, did_you_mean};
use crate::plugins::{self, KeptVersion, Origin, Versions};
use crate::root_config::Config;

pub(crate) struct KeptPlugin {
    versions: Versions,
    /// The plugin's file has this stem.
    pub module: String,
    /// There is at least one.
    pub kept: Vec<KeptVersion>,
    /// The name stands for this file now, which has this digest.
    file: Option<PathBuf>,
    pub on_disk: Option<String>,
}

impl KeptPlugin {
    pub fn find(config: &Config, versions: Versions, name: &str) -> Result<Self> {
        let module = config.module_of(name).to_owned();
        let origin = plugins::find(&config.plugin_dirs)?.remove(&module);
        let kept = if module.contains('/') { Vec::new() } else { versions.of(&module)? };
        let file = match (kept.is_empty(), origin) {
            (false, Some(Origin::File(path, _))) => Some(path),
            (false, _) => None,
            (_, Some(Origin::Bundled(_))) => bail!("\"{name}\" is bundled, so it changes only with feedweir"),
            (_, Some(_)) => {
                bail!("no version of \"{name}\" is kept: one is once a route or a sink has run it")
            }
            _ => bail!(
                "there is no plugin \"{}\"{}",
                brief(name),
                did_you_mean(name, versions.all().keys().map(String::as_str))
            ),
        };
        let on_disk = file.as_ref().and_then(|file| Some(plugins::digest(&Origin::file(file).read().ok()?)));
        Ok(Self { versions, module, kept, file, on_disk })
    }

    /// With no start of a digest, gives the version that the one on disk took over from.
    pub fn version(&self, start: Option<&str>) -> Result<&KeptVersion> {
        let own = self.kept.iter().find(|version| Some(&version.digest) == self.on_disk.as_ref());
        let start = match (start, own) {
            (Some(start), _) => start.trim().to_lowercase(),
            (None, Some(own)) => own.replaced.clone().context("no version ran before the one on disk")?,
            // What is on disk has never run.
            (None, None) => return Ok(&self.kept[0]),
        };
        let mut fitting = self.kept.iter().filter(|version| version.digest.starts_with(&start));
        let see = "see `feedweir plugin history`";
        let first = fitting.next().with_context(|| format!("no version \"{start:.12}\" is kept: {see}"))?;
        ensure!(fitting.next().is_none(), "several versions start with \"{start}\": {see}");
        Ok(first)
    }

    /// Gives the file that a version would be put into.
    pub fn target<'a>(&'a self, version: &'a KeptVersion) -> &'a PathBuf {
        self.file.as_ref().unwrap_or(&version.file)
    }

    pub fn read(&self, version: &KeptVersion) -> Result<Vec<u8>> {
        self.versions.read(&self.module, &version.digest)
    }
}

/// Gives the file for a plugin of this name, and what has the name now.
pub(crate) fn upload_target(config: &Config, name: &str) -> Result<(PathBuf, Option<Origin>)> {
    ensure!(is_name(name), "\"{}\" {NAME_RULE}", brief(name));
    let module = config.module_of(name);
    ensure!(
        module == name,
        "the configuration gives the name \"{name}\" to the plugin \"{module}\": choose another"
    );
    let first = config.plugin_dirs.first().context("the configuration has no plugin folder")?;
    let origin = plugins::find(&config.plugin_dirs)?.remove(name);
    let file = if let Some(Origin::File(path, _)) = &origin {
        path.clone()
    } else {
        first.join(format!("{name}.wasm"))
    };
    Ok((file, origin))
}
