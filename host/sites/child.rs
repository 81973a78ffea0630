//! Writes what a clinic needs to reach its site.

use crate::config::{Route, Server};
use crate::model::Secret;

pub(crate) struct ForChild {
    pub url: String,
    /// These lines go into the child's configuration, and hold the token.
    pub lines: String,
}

impl ForChild {
    /// The admin is told this if the server has no `public_url`.
    pub const LACKS_ADDRESS: &str =
        "Put in the address at which the child reaches this server; server.public_url would give it.";

    pub fn new(server: &Server, name: &str, route: &Route, syncs: bool, token: &Secret) -> Self {
        let origin = server.public_url.clone().unwrap_or_else(|| server.local_url(*server.listen));
        let (url, auth) =
            (format!("{origin}/{name}"), format!("auth = {{ bearer = \"{}\" }}", token.expose()));
        if syncs {
            return Self { lines: format!("[sync.parent]\nurl = \"{url}\"\n{auth}\nsource = \"emr\""), url };
        }
        let url = format!("{url}/ws/atomfeed");
        let categories = toml::Value::from(Vec::from_iter(route.feeds.categories().into_iter().cloned()));
        Self {
            lines: format!(
                "[sources.parent]\ntype = \"atom\"\nurl = \"{url}\"\ncategories = {categories}\n{auth}"
            ),
            url,
        }
    }
}
