//! A card provider with no fence, which charges again for every request.
//!
//! A request's body is the order, and then words that say what to do with it: `ms=N` to take that
//! long, `len=N` for a receipt that long, `declines`, `fails` to charge and answer 500, and
//! `loses` to answer 500 and do nothing, the first time only.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Router, routing::post};

type Reply = (StatusCode, String);

#[derive(Default)]
pub(crate) struct Books {
    /// The order and the key of each charge or refusal, as it landed.
    pub(crate) charges: Vec<(String, String)>,
    pub(crate) running: usize,
    pub(crate) most_running: usize,
    replies: HashMap<String, Reply>,
    lost: HashSet<String>,
}

pub(crate) struct Provider {
    pub(crate) url: String,
    pub(crate) port: u16,
    books: Arc<Mutex<Books>>,
    _runtime: tokio::runtime::Runtime,
}

impl Provider {
    pub(crate) fn start() -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime
            .block_on(tokio::net::TcpListener::bind("127.0.0.1:0"))
            .unwrap();
        let port = listener.local_addr().unwrap().port();
        let (url, books) = (format!("http://127.0.0.1:{port}/charges"), Arc::default());
        let app = Router::new()
            .route("/charges/{key}", post(charge).get(look_up))
            .with_state(Arc::clone(&books));
        runtime.spawn(axum::serve(listener, app).into_future());
        Self {
            url,
            port,
            books,
            _runtime: runtime,
        }
    }

    pub(crate) fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    /// The orders that were charged or refused, sorted.
    pub(crate) fn orders(&self) -> Vec<String> {
        let mut orders: Vec<_> = self
            .books()
            .charges
            .iter()
            .map(|(order, _)| order.clone())
            .collect();
        orders.sort();
        orders
    }
}

async fn charge(
    State(books): State<Arc<Mutex<Books>>>,
    Path(key): Path<String>,
    body: String,
) -> Reply {
    // In a task, so that it lands even if its sender has died.
    let landing = tokio::spawn(async move {
        let number = |name: &str| {
            body.split(' ')
                .find_map(|word| word.strip_prefix(name)?.parse::<usize>().ok())
        };
        let order = body.split(' ').next().unwrap().to_owned();
        {
            let mut books = books.lock().unwrap();
            if body.contains("loses") && books.lost.insert(order.clone()) {
                return (StatusCode::INTERNAL_SERVER_ERROR, String::new());
            }
            books.running += 1;
            books.most_running = books.most_running.max(books.running);
        }
        tokio::time::sleep(Duration::from_millis(number("ms=").unwrap_or(0) as u64)).await;
        let status = if body.contains("declines") {
            StatusCode::PAYMENT_REQUIRED
        } else {
            StatusCode::OK
        };
        let reply = (status, format!("{order:.<0$}", number("len=").unwrap_or(0)));
        let mut books = books.lock().unwrap();
        books.running -= 1;
        books.charges.push((order, key.clone()));
        books.replies.insert(key, reply.clone());
        if body.contains("fails") {
            (StatusCode::INTERNAL_SERVER_ERROR, String::new())
        } else {
            reply
        }
    });
    landing.await.unwrap()
}

async fn look_up(State(books): State<Arc<Mutex<Books>>>, Path(key): Path<String>) -> Reply {
    let reply = books.lock().unwrap().replies.get(&key).cloned();
    reply.unwrap_or((StatusCode::NOT_FOUND, String::new()))
}
