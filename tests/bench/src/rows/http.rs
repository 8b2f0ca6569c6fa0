//! One route, served on one thread over loopback, to a client that keeps the server busy.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};

use axum::Router;
use axum::routing::get;
use axum::serve::ListenerExt;
use tidegate::BoxError;
use tidegate::admission::{Admission, Policy};
use tidegate::http::{FairLayer, Http, Listener};
use tidegate::lifecycle::Lifecycle;
use tidegate::runtime::Tokio;
use tidegate::service::{Server, ServerContext};

use crate::measure::{Measured, Round, compare, timed};

const CONNECTIONS: usize = 32;
const TIMES: usize = 50;

pub(super) fn hello() -> Measured {
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let runtime = Tokio::from(tokio.handle().clone());
    let routes = || Router::new().route("/", get(async || "hello"));

    let fair = FairLayer::by_header(readme_pool()?, "x-tenant")?;
    let listener = Listener::bind(&runtime, "127.0.0.1:0")?;
    let mut ours = connect(listener.local_addr().ok_or("no address")?)?;
    let http = Http::new(listener, routes().layer(fair).with_state(()));
    tokio.spawn(http.serve(ServerContext::new(runtime, Lifecycle::new())));

    let listener = tokio.block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))?;
    let mut peer = connect(listener.local_addr()?)?;
    let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
    tokio.spawn(axum::serve(listener, routes()).into_future());

    compare(
        CONNECTIONS * TIMES,
        || exchange(&mut ours),
        || exchange(&mut peer),
    )
}

/// A whole service with its admin socket on, beside one with it off.
#[cfg(unix)]
pub(super) fn admin() -> Measured {
    let tokio = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(1)
        .enable_all()
        .build()?;
    let (runtime, folder) = (Tokio::from(tokio.handle().clone()), tempfile::tempdir()?);
    let start = |socket: Option<std::path::PathBuf>| {
        let mut service = tidegate::service::Service::new(runtime.clone()).embedded();
        socket.map(|path| service.admin(path)).transpose()?;
        let pool = readme_pool()?;
        let routes = Router::new().route("/", get(async || "hello"));
        let routes = routes.layer(FairLayer::by_header(pool, "x-tenant")?);
        let listener = Listener::bind(&runtime, "127.0.0.1:0")?;
        let connections = connect(listener.local_addr().ok_or("no address")?);
        service.serve(Http::new(listener, routes.with_state(())));
        tokio.spawn(service.run());
        connections
    };
    let (mut on, mut off) = (start(Some(folder.path().join("admin")))?, start(None)?);
    compare(
        CONNECTIONS * TIMES,
        || exchange(&mut on),
        || exchange(&mut off),
    )
}

fn readme_pool() -> Result<Admission, BoxError> {
    let policy = Policy::builder(16).reserve(1).charge_by_time();
    Ok(Admission::new(policy.build()?))
}

fn connect(address: SocketAddr) -> Result<Vec<TcpStream>, BoxError> {
    let open = |_| {
        let socket = TcpStream::connect(address)?;
        socket.set_nodelay(true)?;
        Ok(socket)
    };
    (0..CONNECTIONS).map(open).collect()
}

/// Keeps one request outstanding on each connection.
fn exchange(connections: &mut [TcpStream]) -> Round {
    const REQUEST: &[u8] = b"GET / HTTP/1.1\r\nhost: bench\r\nx-tenant: acme\r\n\r\n";
    let mut reply = [0; 512];
    timed(|| {
        connections
            .iter_mut()
            .try_for_each(|socket| socket.write_all(REQUEST))?;
        for left in (0..TIMES).rev() {
            for socket in &mut *connections {
                let len = socket.read(&mut reply)?;
                assert!(
                    reply[..len].starts_with(b"HTTP/1.1 200") && reply[..len].ends_with(b"hello")
                );
                if left > 0 {
                    socket.write_all(REQUEST)?;
                }
            }
        }
        Ok(())
    })
}
