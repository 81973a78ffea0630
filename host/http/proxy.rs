//! Works out where a request came from and what it was sent to, even through a reverse proxy.

use std::net::{IpAddr, SocketAddr};

use axum::extract::ConnectInfo;
use axum::http::request::Parts;
use axum::http::uri::Authority;
use url::Url;

use crate::config::Server;

fn peer(request: &Parts) -> Option<IpAddr> {
    request.extensions.get().map(|ConnectInfo::<SocketAddr>(peer)| peer.ip().to_canonical())
}

fn is_proxy(server: &Server, address: IpAddr) -> bool {
    server.trusted_proxies.iter().any(|range| range.contains(&address))
}

/// Says whether a proxy has passed the request on, and has not been trusted to say from where.
pub(super) fn is_from_unknown_place(server: &Server, request: &Parts) -> bool {
    const SIGNS: [&str; 5] =
        ["x-forwarded-for", "forwarded", "x-real-ip", "x-forwarded-host", "x-forwarded-proto"];
    let is_vouched_for = request.headers.contains_key("x-forwarded-for")
        && peer(request).is_some_and(|peer| is_proxy(server, peer));
    !is_vouched_for && SIGNS.iter().any(|sign| request.headers.contains_key(*sign))
}

/// Returns the nearest address that is not a trusted proxy. The client itself wrote any hops beyond it.
pub(super) fn client_address(server: &Server, request: &Parts) -> Option<IpAddr> {
    // The proxy's own address would let in everyone who can reach the proxy.
    if is_from_unknown_place(server, request) {
        return None;
    }
    let headers = request.headers.get_all("x-forwarded-for").iter();
    let mut hops =
        headers.flat_map(|header| header.to_str().unwrap_or_default().split(',')).map(str::trim).rev();
    let mut address = peer(request)?;
    while is_proxy(server, address)
        && let Some(hop) = hops.next()
    {
        address =
            hop.parse::<IpAddr>().or(hop.parse::<SocketAddr>().map(|hop| hop.ip())).ok()?.to_canonical();
    }
    Some(address)
}

/// Says whether a browser's `Origin` names this server, under any name by which the request knows it.
pub(super) fn is_own_origin(server: &Server, request: &Parts, origin: &str) -> bool {
    let Ok(origin) = Url::parse(origin) else { return false };
    // A page cannot set these headers on a form, and a proxy that ends TLS changes the scheme.
    let hosts =
        ["host", "x-forwarded-host"].into_iter().filter_map(|name| request.headers.get(name)?.to_str().ok());
    let hosts = hosts
        .chain(request.uri.authority().map(Authority::as_str))
        .map(|host| format!("{}://{host}", origin.scheme()));
    hosts
        .chain(server.public_url.clone())
        .any(|own| Url::parse(&own).is_ok_and(|own| own.origin() == origin.origin()))
}

/// Returns the URL that the links in a reply start with.
pub(super) fn origin(server: &Server, request: &Parts) -> Option<String> {
    if let Some(url) = &server.public_url {
        return Some(url.clone());
    }
    let first = |name| request.headers.get(name)?.to_str().ok()?.split(',').next().map(str::trim);
    // Anyone may say which scheme they used: it changes nothing but the links in their own reply.
    let scheme = first("x-forwarded-proto").filter(|scheme| matches!(*scheme, "http" | "https"));
    let scheme = scheme.unwrap_or(server.scheme());
    let forwarded =
        first("x-forwarded-host").filter(|_| peer(request).is_some_and(|peer| is_proxy(server, peer)));
    let authority: Authority = match forwarded.or(first("host")) {
        Some(host) => host.parse().ok()?,
        None => request.uri.authority()?.clone(),
    };
    Some(match (scheme, authority.port_u16()) {
        (_, None | Some(80)) | ("https", Some(443)) => format!("{scheme}://{}", authority.host()),
        (_, Some(port)) => format!("{scheme}://{}:{port}", authority.host()),
    })
}
