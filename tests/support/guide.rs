//! Runs the commands of a page of the manual, in their order and as they are printed.

use std::collections::VecDeque;

use tokio::process::Command;

use super::{Site, succeeds};

const USUAL_ADDRESS: &str = "127.0.0.1:8470";

/// It holds the page's lines of shell that have not been run.
pub struct Guide(VecDeque<String>);

impl Guide {
    pub fn new(page: &str) -> Self {
        let blocks = page.split("```sh\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        Self(blocks.flat_map(str::lines).map(String::from).collect())
    }

    /// Runs the lines up to and with the next that starts so, and gives what they printed. `feedweir run` stays running.
    pub async fn through(&mut self, site: &mut Site, last: &str) -> String {
        let end = self
            .0
            .iter()
            .position(|line| line.starts_with(last))
            .unwrap_or_else(|| panic!("no {last}: {:?}", self.0));
        self.run(site, end + 1).await
    }

    /// Runs the lines that are left.
    pub async fn all(&mut self, site: &mut Site) -> String {
        self.run(site, self.0.len()).await
    }

    /// Gives the next command's arguments, for one that never ends by itself.
    pub fn take(&mut self) -> Vec<String> {
        shlex::split(&self.0.pop_front().unwrap()).unwrap().split_off(1)
    }

    async fn run(&mut self, site: &mut Site, count: usize) -> String {
        let (lines, mut said) = (Vec::from_iter(self.0.drain(..count)), String::new());
        for (place, part) in lines.split(|line| line.starts_with("feedweir run")).enumerate() {
            if place > 0 {
                site.journal = None;
                site.start().await;
            }
            said += &site.shell(&part.join("\n").replace(USUAL_ADDRESS, &site.address.to_string())).await;
        }
        said
    }

    /// Runs them through `init`, and puts in the site's address and its database's URL.
    pub async fn init(&mut self, site: &mut Site) {
        self.through(site, "feedweir init").await;
        let config = site.read("feedweir.toml").replace(USUAL_ADDRESS, &site.address.to_string());
        let config = ["mysql://feedweir@127.0.0.1/openmrs", "sqlite://app.db"]
            .iter()
            .fold(config, |text, url| text.replace(url, &site.db.url));
        site.write("feedweir.toml", config);
    }

    #[track_caller]
    pub fn assert_all_run(self) {
        assert!(self.0.is_empty(), "{:?}", self.0);
    }
}

impl Site {
    /// Runs commands as a user would type them in the site's folder.
    pub async fn shell(&self, script: &str) -> String {
        let program = std::path::Path::new(env!("CARGO_BIN_EXE_feedweir")).parent().unwrap();
        let script = format!("PATH='{}':$PATH no_proxy='*'\nexport no_proxy\n{script}", program.display());
        succeeds(
            Command::new("sh")
                .args(["-ec", &script])
                .envs(self.environment.clone())
                .current_dir(self.dir.path()),
        )
        .await
    }

    pub fn edit(&self, file: &str, from: &str, to: &str) {
        let text = self.read(file);
        assert!(text.contains(from), "{text}");
        self.write(file, text.replace(from, to));
    }
}
