//! The other end of a webhook.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::brokers::Message;
use super::{Value, eventually};

#[derive(Clone, serde::Serialize)]
pub struct Post {
    pub method: String,
    /// It has the query too.
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
    #[serde(skip)]
    pub at: Option<std::time::Instant>,
    pub status: u16,
}

impl Post {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }
}

type Answer = Box<dyn FnMut(&Post) -> Response + Send>;

pub struct Receiver {
    pub url: String,
    state: Arc<Mutex<(Vec<Post>, Answer)>>,
    /// A request whose body or path has this text gets no answer for as long as it is set.
    held: watch::Sender<Option<String>>,
    _task: AbortOnDropHandle<()>,
}

pub fn status(code: u16) -> Response {
    StatusCode::from_u16(code).unwrap().into_response()
}

impl Receiver {
    pub async fn start() -> Self {
        let state = Arc::new(Mutex::new((Vec::new(), Box::new(|_: &Post| status(204)) as Answer)));
        let (shared, held) = (state.clone(), watch::Sender::new(None::<String>));
        let holding = held.clone();
        let receive = async move |method: Method, uri: Uri, headers: HeaderMap, body: String| {
            let text = |value: &[u8]| String::from_utf8(value.into()).unwrap();
            let headers =
                headers.iter().map(|(name, value)| (name.to_string(), text(value.as_bytes()))).collect();
            let (method, path, at) = (method.to_string(), uri.to_string(), Some(std::time::Instant::now()));
            let post = Post { method, path, headers, body, at, status: 0 };
            let is_free = |held: &Option<String>| {
                held.as_ref().is_none_or(|text| !post.body.contains(text) && !post.path.contains(text))
            };
            drop(holding.subscribe().wait_for(is_free).await);
            let (posts, answer) = &mut *shared.lock().unwrap();
            let response = answer(&post);
            posts.push(Post { status: response.status().as_u16(), ..post });
            response
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let app = axum::Router::new().fallback(receive).layer(axum::extract::DefaultBodyLimit::disable());
        let task = tokio::spawn(async { axum::serve(listener, app).await.unwrap() });
        Self { url, state, held, _task: AbortOnDropHandle::new(task) }
    }

    pub fn answer(&self, mut answer: impl FnMut(&str) -> Response + Send + 'static) {
        self.serve(move |post| answer(&post.body));
    }

    pub fn hold(&self, text: Option<&str>) {
        self.held.send_replace(text.map(String::from));
    }

    /// Waits until just so many requests are being held.
    pub async fn holds(&self, count: usize) {
        let look =
            async || Some(self.held.receiver_count()).filter(|now| *now == count).ok_or_else(String::new);
        eventually("held requests", look).await;
    }

    /// Waits for so many requests that it said yes to, other than GETs.
    pub async fn accepted(&self, count: usize) -> Vec<Post> {
        eventually("requests", async || {
            let all = Vec::from_iter(
                self.posts().into_iter().filter(|post| post.status < 300 && post.method != "GET"),
            );
            if all.len() >= count { Ok(all) } else { Err(format!("{} have come", all.len())) }
        })
        .await
    }

    pub fn serve(&self, answer: impl FnMut(&Post) -> Response + Send + 'static) {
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
