//! Packs the configuration's files and the plugins into an archive, and puts back those that are missing.
//!
//! The archive is a tar file, packed by zstd with a checksum. It has `index.json` first, then what lies below the main
//! file's folder in `config/`, and anything else in `root/`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{File, Permissions};
use std::io::Read;
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::folder::write_private;
use crate::journal::Key;
use crate::plugins::{self, Origin};
use crate::root_config::{Config, Reading};

const INDEX: &str = "index.json";

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Index {
    pub made_at: Timestamp,
    /// The main file has this name in the archive.
    main: PathBuf,
    /// Each site has the file of this name.
    pub sites: BTreeMap<String, PathBuf>,
}

/// These files lie in or around one folder.
pub(crate) struct Files {
    folder: PathBuf,
    paths: BTreeSet<PathBuf>,
    index: Index,
    /// The configuration that they make has no problem.
    pub are_valid: bool,
}

fn name_in_archive(folder: &Path, path: &Path) -> PathBuf {
    // A name with `..` in it could not be told from one that leads out of the folder on purpose.
    let has_dots = path.components().any(|part| part == Component::ParentDir);
    let path = if has_dots { path.canonicalize().unwrap_or_else(|_| path.into()) } else { path.into() };
    let plain = |path: &Path| {
        PathBuf::from_iter(path.components().filter(|part| matches!(part, Component::Normal(_))))
    };
    path.strip_prefix(folder)
        .map_or_else(|_| Path::new("root").join(plain(&path)), |rest| Path::new("config").join(plain(rest)))
}

impl Files {
    /// Lists the files that make up the configuration of this main file, with its plugins.
    pub fn of_config(main: &Path) -> Result<Self> {
        let Reading { config, problems, files, .. } = Reading::of(main);
        Ok(Self {
            are_valid: config.is_some() && problems.is_empty(),
            ..Self::list(main, config.as_ref(), files)?
        })
    }

    /// Does the same for a configuration that was read a moment ago.
    pub fn of_running(main: &Path, config: &Config) -> Result<Self> {
        Self::list(main, Some(config), config.files.clone())
    }

    fn list(main: &Path, config: Option<&Config>, mut paths: Vec<PathBuf>) -> Result<Self> {
        let main = std::path::absolute(main)?;
        let folder = main.with_file_name("");
        let mut index =
            Index { made_at: Timestamp::now(), main: name_in_archive(&folder, &main), ..Index::default() };
        paths.push(main);
        if let Some(config) = config {
            paths.extend(
                config.server.tls_cert.iter().chain(&config.server.tls_key).map(|path| path.to_path_buf()),
            );
            for origin in plugins::find(&config.plugin_dirs)?.into_values() {
                paths.extend(if let Origin::File(path, _) = origin { Some(path) } else { None });
            }
            for (name, file) in &config.sites {
                index.sites.insert(name.clone(), name_in_archive(&folder, &std::path::absolute(file)?));
            }
        }
        let paths =
            paths.iter().filter(|path| path.is_file()).map(std::path::absolute).collect::<Result<_, _>>()?;
        Ok(Self { folder, paths, index, are_valid: true })
    }

    /// Lists all that lies in a folder, or in one just below it.
    pub(super) fn within(folder: &Path) -> Self {
        let list = |folder: &Path| {
            Vec::from_iter(folder.read_dir().into_iter().flatten().flatten().map(|file| file.path()))
        };
        let all =
            list(folder).into_iter().flat_map(|path| if path.is_dir() { list(&path) } else { vec![path] });
        let paths = all.filter(|path| path.is_file()).collect();
        Self { folder: folder.into(), paths, index: Index::default(), are_valid: true }
    }

    /// Gives each file's name as an admin knows it, with a digest of its bytes.
    pub fn digests(&self, key: &Key) -> BTreeMap<String, String> {
        let digest = |path: &PathBuf| {
            let name = path.strip_prefix(&self.folder).unwrap_or(path).display().to_string();
            Some((name, key.digest(&std::fs::read(path).ok()?)))
        };
        self.paths.iter().filter_map(digest).collect()
    }

    pub fn pack(&self, archive: &Path) -> Result<()> {
        write_private(archive, |file| {
            let mut packer = zstd::Encoder::new(file, 1)?;
            packer.include_checksum(true)?;
            let (mut tar, mut header) = (tar::Builder::new(packer), tar::Header::new_gnu());
            let index = serde_json::to_vec(&self.index)?;
            header.set_mode(0o600);
            header.set_size(index.len() as u64);
            tar.append_data(&mut header, INDEX, &*index)?;
            for path in &self.paths {
                // A file is read whole, since its length must not change under the archive.
                let (bytes, metadata) =
                    match std::fs::read(path).and_then(|bytes| Ok((bytes, path.metadata()?))) {
                        Err(error) if error.kind() == std::io::ErrorKind::NotFound => continue,
                        read => read.with_context(|| format!("cannot read {}", path.display()))?,
                    };
                header.set_metadata(&metadata);
                header.set_size(bytes.len() as u64);
                tar.append_data(&mut header, name_in_archive(&self.folder, path), &*bytes)?;
            }
            Ok(tar.into_inner()?.finish().map(drop)?)
        })
    }
}

fn open(archive: &Path) -> Result<tar::Archive<impl Read>> {
    Ok(tar::Archive::new(zstd::Decoder::new(File::open(archive)?)?))
}

/// Reads the whole archive, so that its checksum is checked.
pub(super) fn read_index(archive: &Path) -> Result<Index> {
    let mut tar = open(archive)?;
    let index = serde_json::from_reader(tar.entries()?.next().context("it is empty")??)?;
    std::io::copy(&mut tar.into_inner(), &mut std::io::sink())?;
    Ok(index)
}

/// Says where the file with this name in the archive belongs, if the main file is to be `main`.
pub(super) fn path_of(index: &Index, name: &Path, main: &Path) -> Result<PathBuf> {
    ensure!(
        name.components().all(|part| matches!(part, Component::Normal(_))),
        "the archive has the name {name:?}"
    );
    Ok(match (name.strip_prefix("config"), name.strip_prefix("root")) {
        _ if name == index.main => main.to_owned(),
        (Ok(rest), _) => main.with_file_name("").join(rest),
        (_, rest) => Path::new("/").join(rest?),
    })
}

/// Writes the files that are missing, and lists them.
pub(super) fn unpack(archive: &Path, main: &Path) -> Result<Vec<PathBuf>> {
    let (index, mut written) = (read_index(archive)?, Vec::new());
    for entry in open(archive)?.entries()?.skip(1) {
        let mut entry = entry?;
        let path = path_of(&index, &entry.path()?, main)?;
        if path.symlink_metadata().is_ok() {
            continue;
        }
        let folder = path.with_file_name("");
        std::fs::create_dir_all(&folder)
            .with_context(|| format!("cannot make the folder {}", folder.display()))?;
        write_private(&path, |file| {
            std::io::copy(&mut entry, file)?;
            let header = entry.header();
            // Anyone else keeps what they restore, whatever number they had on the lost machine.
            if rustix::process::geteuid().is_root() {
                let _ = fchown(&*file, header.uid()?.try_into().ok(), header.gid()?.try_into().ok());
            }
            Ok(file.set_permissions(Permissions::from_mode(header.mode()? & 0o777))?)
        })?;
        written.push(path);
    }
    Ok(written)
}
