//! A bad link, between feedweir and a server on the loopback address.

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Up,
    /// Connections are closed.
    Down,
    /// Connections stay open and carry nothing, even once the link is up again.
    Silent,
}

pub struct Proxy {
    /// The server's URL, by way of the proxy.
    pub url: String,
    link: watch::Sender<Link>,
    _task: AbortOnDropHandle<()>,
}

impl Proxy {
    pub fn to(url: &str) -> Self {
        let mut url = url::Url::parse(url).unwrap();
        let port = url.port().unwrap();
        let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        listener.set_nonblocking(true).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        let (listener, (link, state)) = (TcpListener::from_std(listener).unwrap(), watch::channel(Link::Up));
        let task = tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, port, state.clone()));
            }
        });
        Self { url: url.into(), link, _task: AbortOnDropHandle::new(task) }
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }
}

async fn carry(mut client: TcpStream, port: u16, mut link: watch::Receiver<Link>) {
    let Ok(mut server) = TcpStream::connect(("127.0.0.1", port)).await else { return };
    client.set_nodelay(true).and(server.set_nodelay(true)).unwrap();
    let is_silent = tokio::select! {
        biased;
        link = link.wait_for(|link| *link != Link::Up) => link.is_ok_and(|link| *link == Link::Silent),
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => false,
    };
    if is_silent {
        std::future::pending::<()>().await;
    }
}
