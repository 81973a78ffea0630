//! The OpenAPI document. The paths come from the handlers; here is what they all share.

use std::sync::Arc;

use axum::{Extension, Json};
use serde_json::{Value, json};
use utoipa::openapi::OpenApi;

/// This document.
#[utoipa::path(
    get,
    path = "/admin/openapi.json",
    operation_id = "openapi",
    responses((status = OK, description = "OpenAPI 3.1", body = Object))
)]
pub(super) async fn show(Extension(document): Extension<Arc<Value>>) -> Json<Arc<Value>> {
    Json(document)
}

pub(super) fn complete(api: OpenApi) -> Value {
    let mut document = json!(api);
    document["info"] = json!({
        "title": "feedweir",
        "version": env!("CARGO_PKG_VERSION"),
        "description": "The paths under /admin need a token with the scope `admin`, as Bearer or as the Basic password.",
    });
    document["security"] = json!([{"token": []}]);
    let text = json!({"type": "string"});
    let problem = json!({
        "type": "object",
        "required": ["type", "title", "status", "detail"],
        "properties": {"type": text, "title": text, "status": {"type": "integer"}, "detail": text},
    });
    let components = &mut document["components"];
    components["securitySchemes"] = json!({"token": {"type": "http", "scheme": "bearer"}});
    components["responses"]["Problem"] = json!({"description": "An RFC 9457 problem", "content": {"application/problem+json": {"schema": problem}}});
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in paths.filter_map(Value::as_object_mut).flat_map(|path| path.values_mut()) {
        for status in ["4XX", "5XX"] {
            operation["responses"][status] = json!({"$ref": "#/components/responses/Problem"});
        }
    }
    document
}
