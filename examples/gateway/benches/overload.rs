//! Open-loop load on the real gateway's `/proxy`, with `permits = "auto"`, in front of a provider
//! that runs 16 jobs at once and queues the rest.
//!
//! `cargo bench -p gateway --bench overload [-- RUNTIME...]` fails if a figure misses its target.
//! The load is that of the simulation: a quarter of the capacity at the top priority, an eighth
//! from a quiet tenant, and the rest from three loud ones.

use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, io};

use gateway::{Setup, median};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};

const CAPACITY: usize = 16;
const JOB: Duration = Duration::from_millis(40);
/// In mean jobs.
const WARM_UP: u32 = 100;
const WINDOW: u32 = 300;
const DEADLINE: u32 = 25;

type Connection = BufReader<TcpStream>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Jobs {
    Even,
    /// Log-uniform over a hundredfold range.
    Mixed,
}

/// A request that was sent in the window.
struct Sent {
    tenant: usize,
    /// If it was answered 200 within its deadline.
    latency: Option<Duration>,
}

fn main() -> io::Result<ExitCode> {
    let mut runtimes: Vec<_> = env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    if runtimes.is_empty() {
        runtimes = ["tokio", "smol", "async-std"].map(String::from).into();
    }
    let mut code = ExitCode::SUCCESS;
    println!("runtime    jobs   load  goodput  median   quiet     top");
    for runtime in &runtimes {
        for (jobs, targets) in [
            (Jobs::Even, [0.95, 1.5, 0.999]),
            (Jobs::Mixed, [0.9, 2.0, 0.99]),
        ] {
            for load in [2.0, 5.0, 10.0] {
                let [goodput, latency, quiet, top] = measure(runtime, jobs, load)?;
                let is_met =
                    goodput >= targets[0] && latency <= targets[1] && quiet.min(top) >= targets[2];
                let [goodput, quiet, top] = [goodput, quiet, top].map(|part| 100.0 * part);
                println!(
                    "{runtime:10} {:5} {load:4}×  {goodput:6.1}%  {latency:5.2}×  {quiet:5.1}%  {top:5.1}%  {}",
                    format!("{jobs:?}"),
                    if is_met { "ok" } else { "MISSED" }
                );
                if !is_met {
                    code = ExitCode::FAILURE;
                }
            }
        }
    }
    Ok(code)
}

/// Goodput is against all that the provider could do, which no fixed limit can beat, and the median
/// against that of the provider's own work.
fn measure(runtime: &str, jobs: Jobs, load: f64) -> io::Result<[f64; 4]> {
    let executor = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let times = Arc::default();
    let provider = executor.block_on(async { provide(jobs, Arc::clone(&times)) })?;
    let setup = Setup::new(env!("CARGO_BIN_EXE_gateway"), runtime, "permits = 'auto'")?;
    let gateway = setup.start_with(&["--provider", &format!("http://{provider}")])?;
    let sent = executor.block_on(send(gateway.address, load));

    let times: Vec<Duration> = std::mem::take(&mut times.lock().expect("nothing panicked"));
    let mean = times.iter().sum::<Duration>() / times.len() as u32;
    let latencies: Vec<_> = sent.iter().filter_map(|it| it.latency).collect();
    let success = |tenant| {
        let own = || sent.iter().filter(move |it| it.tenant == tenant);
        own().filter(|it| it.latency.is_some()).count() as f64 / own().count() as f64
    };
    let goodput = latencies.len() as f64 / CAPACITY as f64 / (JOB * WINDOW).div_duration_f64(mean);
    Ok([
        goodput,
        median(latencies).div_duration_f64(median(times)),
        success(1),
        success(0),
    ])
}

fn provide(jobs: Jobs, times: Arc<Mutex<Vec<Duration>>>) -> io::Result<SocketAddr> {
    let socket = TcpSocket::new_v4()?;
    socket.bind(([127, 0, 0, 1], 0).into())?;
    let listener = socket.listen(4096)?;
    let (address, workers) = (listener.local_addr()?, Arc::new(Semaphore::new(CAPACITY)));
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let (workers, times) = (workers.clone(), times.clone());
            tokio::spawn(async move {
                let mut connection = BufReader::new(socket);
                read_head(&mut connection).await?;
                let (worker, began) = (workers.acquire().await, Instant::now());
                let mixed = 100_f64.powf(fastrand::f64()) * 100_f64.ln() / 99.0;
                sleep(JOB.mul_f64(if jobs == Jobs::Mixed { mixed } else { 1.0 })).await;
                drop(worker);
                times
                    .lock()
                    .expect("nothing panicked")
                    .push(began.elapsed());
                let reply = b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n";
                connection.write_all(reply).await
            });
        }
    });
    Ok(address)
}

async fn send(gateway: SocketAddr, load: f64) -> Vec<Sent> {
    let loud = (load - 0.375) / 7.0;
    let bounds = [0.25, 0.375, 0.375 + loud, 0.375 + 3.0 * loud];
    let (idle, mut requests) = (Arc::new(Mutex::new(Vec::new())), JoinSet::new());
    let (began, mut due) = (Instant::now(), Duration::ZERO);
    while due < JOB * (WARM_UP + WINDOW) {
        sleep_until(began + due).await;
        let draw = fastrand::f64() * load;
        let (tenant, idle) = (bounds.partition_point(|&bound| bound <= draw), idle.clone());
        requests.spawn(async move {
            let sent = Instant::now();
            let answer = timeout(JOB * DEADLINE, call(gateway, tenant, &idle)).await;
            let latency = matches!(answer, Ok(Ok(true))).then(|| sent.elapsed());
            (due >= JOB * WARM_UP).then_some(Sent { tenant, latency })
        });
        due += JOB.mul_f64(-(1.0 - fastrand::f64()).ln() / load / CAPACITY as f64);
    }
    requests.join_all().await.into_iter().flatten().collect()
}

/// Gives whether it was answered 200.
async fn call(
    gateway: SocketAddr,
    tenant: usize,
    idle: &Mutex<Vec<Connection>>,
) -> io::Result<bool> {
    let reused = idle.lock().expect("nothing panicked").pop();
    let mut connection = match reused {
        Some(connection) => connection,
        None => BufReader::new(TcpStream::connect(gateway).await?),
    };
    let request = format!(
        "GET /proxy HTTP/1.1\r\nhost: gateway\r\nx-tenant: t{tenant}\r\nx-priority: {}\r\nx-deadline-ms: {}\r\n\r\n",
        if tenant == 0 { "high" } else { "normal" },
        (JOB * DEADLINE).as_millis()
    );
    connection.write_all(request.as_bytes()).await?;
    let head = read_head(&mut connection).await?;
    let length = head
        .lines()
        .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
    connection
        .read_exact(&mut vec![0; length.unwrap_or(0)])
        .await?;
    idle.lock().expect("nothing panicked").push(connection);
    Ok(head.starts_with("HTTP/1.1 200"))
}

async fn read_head(connection: &mut Connection) -> io::Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        if connection.read_line(&mut head).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(head)
}
