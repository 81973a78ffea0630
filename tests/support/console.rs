//! Uses the console over plain HTTP, as a browser with no script would.

use reqwest::{Method, RequestBuilder, Response};

use super::Site;
use super::site::{ADMIN_TOKEN, http};

pub const CONFIGURER: &str = "[clients.boss]\ntoken = 'boss-token'\nscopes = ['admin', 'configure']\n";

pub struct Session {
    base: String,
    pub cookie: String,
}

pub struct Shown {
    pub status: u16,
    /// It is relative to the console's folder.
    pub url: String,
    pub html: String,
}

pub fn request(site: &Site, method: Method, page: &str) -> RequestBuilder {
    without_redirects(method, site.url(&format!("/admin/{page}")))
}

fn without_redirects(method: Method, url: String) -> RequestBuilder {
    http().redirect(reqwest::redirect::Policy::none()).build().unwrap().request(method, url)
}

pub async fn sign_in(site: &Site, token: &str, next: &str) -> Response {
    request(site, Method::POST, "sign-in.html")
        .form(&[("token", token), ("next", next)])
        .send()
        .await
        .unwrap()
}

fn unescaped(html: &str) -> String {
    html.replace("&quot;", "\"").replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&")
}

impl Site {
    pub async fn session(&self, token: &str) -> Session {
        let reply = sign_in(self, token, "").await;
        let cookie = reply.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
        Session { base: self.url("/admin/"), cookie }
    }

    pub async fn console(&self) -> Session {
        self.session(ADMIN_TOKEN).await
    }

    /// The configuration must have [`CONFIGURER`].
    pub async fn configuring(&self) -> Session {
        self.session("boss-token").await
    }
}

impl Session {
    pub fn request(&self, method: Method, page: &str) -> RequestBuilder {
        without_redirects(method, format!("{}{page}", self.base)).header("cookie", &self.cookie)
    }

    pub async fn open(&self, page: &str) -> Shown {
        self.follow(self.request(Method::GET, page)).await
    }

    pub async fn follow(&self, request: RequestBuilder) -> Shown {
        let mut reply = request.send().await.unwrap();
        if let Some(to) = reply.headers().get("location") {
            reply = self.request(Method::GET, to.to_str().unwrap()).send().await.unwrap();
        }
        assert_eq!(reply.headers()["content-type"], "text/html; charset=utf-8");
        let (status, url) = (reply.status().as_u16(), reply.url().as_str().replace(&self.base, ""));
        Shown { status, url, html: reply.text().await.unwrap() }
    }

    /// Sends the page's first form that has this text, with what it has hidden or ticked, and with `fields` in place of those.
    /// A field is left out if its value is `off`.
    pub async fn submit(&self, page: &Shown, text: &str, fields: &[(&str, &str)]) -> Shown {
        let (action, mut all) = page.form(text);
        all.retain(|(name, _)| fields.iter().all(|(given, _)| given != name));
        all.extend(
            fields
                .iter()
                .filter(|(_, value)| *value != "off")
                .map(|(name, value)| (name.to_string(), value.to_string())),
        );
        self.follow(self.request(Method::POST, &action).form(&all)).await
    }

    /// Gives the preview's page once it has the totals, or the form's with its error.
    pub async fn preview(&self, route: &str, fields: &[(&str, &str)]) -> Shown {
        let form = self.open(&format!("route.html?name={route}")).await;
        self.finished(self.submit(&form, ">Preview<", &[fields, &[("do", "preview")]].concat()).await).await
    }

    pub async fn preview_revert(&self, version: u64) -> Shown {
        let history = self.open("history.html").await;
        self.finished(self.submit(&history, &format!(">Go back to version {version}<"), &[]).await).await
    }

    async fn finished(&self, mut page: Shown) -> Shown {
        while page.html.contains("<progress") {
            page = self.open(&page.url).await;
        }
        page
    }

    /// Sends the request even if the page offers no button for it.
    pub async fn apply(&self, preview: &Shown) -> Shown {
        self.submit(preview, ">Go back<", &[("do", "apply")]).await
    }
}

impl Shown {
    pub fn form(&self, text: &str) -> (String, Vec<(String, String)>) {
        let mut forms = self.html.split("<form").skip(1).map(|rest| rest.split("</form>").next().unwrap());
        let form =
            forms.find(|form| form.contains(text)).unwrap_or_else(|| panic!("no form has {text}: {self}"));
        let attribute = |tag: &str, name: &str| {
            Some(unescaped(tag.split_once(&format!(" {name}=\""))?.1.split('"').next()?))
        };
        let inputs = form.split("<input").skip(1).map(|rest| rest.split('>').next().unwrap());
        let sent = inputs.filter(|tag| tag.contains("type=\"hidden\"") || tag.ends_with(" checked"));
        let fields =
            sent.map(|tag| (attribute(tag, "name").unwrap(), attribute(tag, "value").unwrap_or("on".into())));
        (attribute(form, "action").unwrap(), fields.collect())
    }

    pub fn proof(&self) -> String {
        self.form("Sign out").1.remove(0).1
    }
}

/// Gives the page's text, with a space between its blocks.
impl std::fmt::Display for Shown {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let piece = |piece: &str| {
            let (tag, text) = piece.split_once('>').unwrap_or_default();
            format!("{}{text}", if ["/p", "/div", "/li", "/dt", "/td"].contains(&tag) { " " } else { "" })
        };
        f.write_str(&unescaped(
            &self.html.split_once("<main").unwrap().1.split('<').map(piece).collect::<String>(),
        ))
    }
}
