//! Makes URLs of other people's text, none of which can leave a server's configured URL.

use percent_encoding::percent_decode_str;
use url::Url;

use crate::model::Server;

/// Says whether a path goes up anywhere, also as a server reads it that decodes first or drops `;parameters`.
pub(super) fn climbs(path: &str) -> bool {
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let is_dots = |segment: &str| matches!(segment.split(';').next().unwrap_or_default().trim(), "." | "..");
    decoded.split(['/', '\\']).any(is_dots)
}

/// Resolves a link or a processor's path, which is a URL below `base` or goes on from it. On the server
/// that has the records, a path may repeat the end of `base`, as links do. An error is a sentence with no subject.
pub(crate) fn below(base: &Url, server: Server, given: &str) -> Result<Url, String> {
    let leaves = || format!("leaves the URL of the {server} server");
    let given = given.split('#').next().unwrap_or_default();
    let (path, query) = given.split_once('?').map_or((given, None), |(path, query)| (path, Some(query)));
    if given.contains(char::is_control) {
        return Err("holds a control character".into());
    } else if climbs(path) || path.starts_with("//") || path.contains('\\') {
        return Err(leaves());
    }
    let (start, absolute) = (base.path().trim_end_matches('/'), Url::parse(path).ok());
    let beyond = |path: &'_ str, start: &str| {
        path.strip_prefix(start).filter(|rest| rest.is_empty() || rest.starts_with('/')).map(String::from)
    };
    let rest = match &absolute {
        Some(url) if url.origin() != base.origin() => return Err(leaves()),
        Some(url) => beyond(url.path(), start).ok_or_else(leaves)?,
        None if path.is_empty() => base.path()[start.len()..].to_owned(),
        None => {
            let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
            let mut ends = start.match_indices('/').filter(|_| server == Server::Fetch);
            ends.find_map(|(at, _)| beyond(&path, &start[at..])).unwrap_or(path)
        }
    };
    let mut url = base.clone();
    url.set_path(&format!("{start}{rest}"));
    // The configured query may hold a key. It comes first, where most servers look.
    let queries = Vec::from_iter(base.query().into_iter().chain(query));
    url.set_query((!queries.is_empty()).then(|| queries.join("&")).as_deref());
    Ok(url)
}

#[cfg(test)]
#[path = "../../tests/unit/address.rs"]
mod tests;
