//! Serves the OpenAPI document. The paths come from the handlers, and what they all share is added here.

use std::sync::Arc;

use axum::{Extension, Json};
use utoipa::PartialSchema;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityRequirement, SecurityScheme};
use utoipa::openapi::{Content, Info, OpenApi, Ref, Response};

use super::JsonReply;
use super::auth::Caller;
use crate::formats::problem::ProblemBody;

/// Gives this document. Any client's token may read it.
#[utoipa::path(get, path = "/admin/openapi.json", operation_id = "openapi",
    responses((status = OK, description = "OpenAPI 3.1", body = Object)))]
pub(super) async fn show(caller: Caller, Extension(api): Extension<Arc<OpenApi>>) -> JsonReply<Arc<OpenApi>> {
    caller.require_token().map(|()| Json(api))
}

pub(super) fn complete(mut api: OpenApi) -> OpenApi {
    let about = "The paths under /admin, but for this document, need a token with the scope `admin`, as Bearer or as the Basic password.";
    api.info = Info::new("feedweir", env!("CARGO_PKG_VERSION"));
    api.info.description = Some(about.into());
    api.security = Some(vec![SecurityRequirement::new("token", Vec::<String>::new())]);
    let components = api.components.get_or_insert_default();
    components.add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
    let problem = Response::builder().description("An RFC 9457 problem");
    let problem = problem.content("application/problem+json", Content::new(Some(ProblemBody::schema())));
    components.responses.insert("Problem".into(), problem.build().into());
    let paths = api.paths.paths.values_mut();
    let operations = paths.flat_map(|path| [&mut path.get, &mut path.put, &mut path.post, &mut path.delete]);
    for operation in operations.flatten() {
        let refusals =
            ["4XX", "5XX"].map(|status| (status.into(), Ref::from_response_name("Problem").into()));
        operation.responses.responses.extend(refusals);
    }
    api
}
