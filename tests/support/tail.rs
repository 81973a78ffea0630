//! A `feedweir tail` that runs beside a site.

use std::process::Child;

use super::{Site, eventually};

pub struct Tail {
    process: Child,
    output: tempfile::NamedTempFile,
}

impl Tail {
    /// Returns once it listens.
    pub async fn start(site: &Site, arguments: &[&str]) -> Self {
        let output = tempfile::NamedTempFile::new().unwrap();
        let [out, err] = [(); 2].map(|()| output.as_file().try_clone().unwrap());
        let process = site.command(&[&["tail"], arguments].concat()).stdout(out).stderr(err).spawn().unwrap();
        let tail = Self { process, output };
        tail.until("Listening").await;
        tail
    }

    /// Returns all that it has printed, once that holds the text and ends a line.
    pub async fn until(&self, text: &str) -> String {
        eventually(text, async || {
            let said = std::fs::read_to_string(self.output.path()).unwrap();
            if said.contains(text) && said.ends_with('\n') { Ok(said) } else { Err(said) }
        })
        .await
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        let _ = (self.process.kill(), self.process.wait());
    }
}
