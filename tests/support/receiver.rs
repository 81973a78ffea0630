//! The other end of a webhook.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use tokio_util::task::AbortOnDropHandle;

use super::brokers::Message;
use super::{Value, eventually};

#[derive(Clone, serde::Serialize)]
pub struct Post {
    pub headers: BTreeMap<String, String>,
    pub body: String,
    #[serde(skip)]
    pub at: Option<std::time::Instant>,
    pub status: u16,
}

type Answer = Box<dyn FnMut(&str) -> Response + Send>;

pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<(Vec<Post>, Answer)>>,
    _task: AbortOnDropHandle<()>,
}

pub fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

impl Receiver {
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new((Vec::new(), Box::new(|_: &str| status(204)) as Answer)));
        let shared = state.clone();
        let receive = async move |headers: HeaderMap, body: String| {
            let (posts, answer) = &mut *shared.lock().unwrap();
            let response = answer(&body);
            let headers = headers
                .iter()
                .map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()))
                .collect();
            posts.push(Post {
                headers,
                body,
                at: Some(std::time::Instant::now()),
                status: response.status().as_u16(),
            });
            response
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let app = axum::Router::new().fallback(receive).layer(axum::extract::DefaultBodyLimit::disable());
        let task = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { url, state, _task: AbortOnDropHandle::new(task) }
    }

    pub fn answer(&self, answer: impl FnMut(&str) -> Response + Send + 'static) {
        self.state.lock().unwrap().1 = Box::new(answer);
    }

    pub fn posts(&self) -> Vec<Post> {
        self.state.lock().unwrap().0.clone()
    }

    /// The entries of the posts that it said yes to.
    pub fn messages(&self) -> Vec<Message> {
        let mut messages = Vec::new();
        for post in self.posts().into_iter().filter(|post| post.status < 300) {
            let body: Value = serde_json::from_str(&post.body).unwrap();
            for body in body.as_array().cloned().unwrap_or(vec![body]) {
                let (id, media) = (body["id"].as_str().unwrap().into(), post.headers["content-type"].clone());
                messages.push(Message { key: String::new(), id, media, body });
            }
        }
        messages
    }

    pub async fn entries(&self, count: usize) -> Vec<Value> {
        let look = async || Some(self.messages()).filter(|all| all.len() >= count).ok_or_else(String::new);
        eventually("posts", look).await.into_iter().map(|message| message.body).collect()
    }
}
