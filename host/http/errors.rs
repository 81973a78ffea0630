//! Gives every error the same form, and every response the same headers.

use axum::extract::Request;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use super::console;
use crate::formats::problem::Problem;
use crate::model::limits::{MIB, REQUEST_BODY_BYTES};

pub(super) async fn as_problems(request: Request, next: Next) -> Response {
    let length =
        request.headers().get(header::CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
    // Sync has a limit of its own, and reads no body before it knows the caller.
    let is_sync = request.uri().path().strip_suffix("/sync").is_some_and(|site| site.rfind('/') == Some(0));
    let (is_page, is_upload) =
        (console::is_page(request.uri().path()), request.uri().path() == console::UPLOAD_PATH);
    let shown = |problem: Problem| {
        if is_page { console::Failure::from(problem).into_response() } else { problem.into_response() }
    };
    let limit = if is_upload { console::UPLOAD_BYTES } else { REQUEST_BODY_BYTES };
    let mut response = if !is_sync && length.is_some_and(|length: u64| length > limit as u64) {
        shown(Problem::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            format!("a request's body may have {} MiB", limit / MIB),
        ))
    } else {
        next.run(request).await
    };

    // The framework's own refusals are plain text.
    let media = response.headers().get(header::CONTENT_TYPE);
    let is_ours =
        media.is_some_and(|media| media == "application/problem+json" || media == "text/html; charset=utf-8");
    if response.status().is_client_error() && !is_ours {
        let (parts, body) = response.into_parts();
        let text = axum::body::to_bytes(body, REQUEST_BODY_BYTES).await.unwrap_or_default();
        let detail =
            if text.is_empty() { parts.status.to_string() } else { String::from_utf8_lossy(&text).into() };
        response = shown(Problem::new(parts.status, detail));
        let allow = parts.headers.get(header::ALLOW).map(|allow| (header::ALLOW, allow.clone()));
        response.headers_mut().extend(allow);
    }
    // A cache would serve one client's page to another, or answer 304 unasked, which the ICT4H client throws on.
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(header::X_CONTENT_TYPE_OPTIONS, HeaderValue::from_static("nosniff"));
    response
}
