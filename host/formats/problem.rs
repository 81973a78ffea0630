//! Writes an HTTP error in the form of RFC 9457.

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use crate::model::text::causes;

pub(crate) struct Problem {
    pub status: StatusCode,
    pub detail: String,
}

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct ProblemBody {
    r#type: String,
    title: String,
    status: u16,
    pub detail: String,
}

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into() }
    }

    pub fn not_found(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, detail)
    }

    pub fn bad_request(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, detail)
    }
}

/// An unexpected error in a handler comes from the journal, so the request is worth another try.
impl From<anyhow::Error> for Problem {
    fn from(error: anyhow::Error) -> Self {
        let detail = causes(&error);
        tracing::warn!("a request failed: {detail}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let Self { status, detail } = self;
        let title = status.canonical_reason().unwrap_or_default().into();
        let body = ProblemBody { r#type: "about:blank".into(), title, status: status.as_u16(), detail };
        let mut response =
            (status, [(header::CONTENT_TYPE, "application/problem+json")], axum::Json(body)).into_response();
        if status == StatusCode::UNAUTHORIZED {
            // Basic makes a browser ask; the token is the password.
            for scheme in ["Bearer realm=\"feedweir\"", "Basic realm=\"feedweir\""] {
                response.headers_mut().append(header::WWW_AUTHENTICATE, HeaderValue::from_static(scheme));
            }
        }
        response
    }
}
