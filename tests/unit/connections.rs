//! Runs a small server behind the gate, with little patience.

use std::net::SocketAddr;

use axum::routing::get;
use axum::{Router, middleware};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

const SHORT: Duration = Duration::from_millis(500);
const LARGE: usize = 8 << 20;

fn start(cap: usize, patience: Duration) -> (SocketAddr, Gate) {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    socket.set_nonblocking(true).unwrap();
    let (address, gate) = (socket.local_addr().unwrap(), Gate::new(cap, patience, false));
    let app = Router::new()
        .route("/health", get(async || "ok"))
        .route("/large", get(async || vec![b'x'; LARGE]))
        .route("/slow", get(async || sleep(SHORT * 3).await))
        .layer(middleware::from_fn(serve));
    tokio::spawn(
        axum_server::from_tcp(socket).unwrap().acceptor(gate.clone()).serve(app.into_make_service()),
    );
    (address, gate)
}

async fn ask(address: SocketAddr, path: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).await.unwrap();
    stream
        .write_all(format!("GET {path} HTTP/1.1\r\nhost: h\r\nconnection: close\r\n\r\n").as_bytes())
        .await
        .unwrap();
    stream
}

async fn status(stream: &mut TcpStream) -> String {
    let mut start = [0; 12];
    stream.read_exact(&mut start).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into()
}

async fn wait_for_free(places: &Semaphore, count: usize) {
    let wait = async {
        while places.available_permits() != count {
            sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

#[tokio::test]
async fn a_client_that_says_nothing_or_stops_reading_is_dropped() {
    let (address, gate) = start(4, SHORT);
    let (mut silent, mut stalled) =
        (TcpStream::connect(address).await.unwrap(), ask(address, "/large").await);
    assert_eq!(status(&mut stalled).await, "200");
    wait_for_free(&gate.within_cap, 4).await;
    assert_eq!(silent.read(&mut [0]).await.unwrap_or(0), 0, "closed or reset");
    assert!(stalled.read_to_end(&mut Vec::new()).await.is_err());
}

#[tokio::test]
async fn a_client_that_waits_for_the_server_or_reads_slowly_is_kept() {
    let (address, _) = start(4, SHORT * 2);
    assert_eq!(status(&mut ask(address, "/slow").await).await, "200");
    let (mut slow, mut part) = (ask(address, "/large").await, vec![0; LARGE / 32]);
    for _ in 0..32 {
        slow.read_exact(&mut part).await.unwrap();
        sleep(SHORT / 8).await;
    }
}

#[tokio::test]
async fn beyond_the_cap_a_request_gets_a_503_and_the_health_check_its_answer() {
    let (address, gate) = start(2, PATIENCE);
    let held = [TcpStream::connect(address).await.unwrap(), TcpStream::connect(address).await.unwrap()];
    for (path, expected) in [("/large", "503"), ("/health", "200")] {
        wait_for_free(&gate.within_cap, 0).await;
        wait_for_free(&gate.spare, 1).await;
        assert_eq!(status(&mut ask(address, path).await).await, expected);
    }
    let no_spare = gate.spare.acquire().await.unwrap();
    assert_eq!(status(&mut TcpStream::connect(address).await.unwrap()).await, "503");
    drop((held, no_spare));
    wait_for_free(&gate.within_cap, 2).await;
    assert_eq!(status(&mut ask(address, "/large").await).await, "200");
}
