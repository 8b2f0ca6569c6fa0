//! Messages reach systemd whatever stands in their way. Each test has a process to itself.

use std::io::Read;
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::Threads;
use tidegate_host::service::Service;

use crate::support::{Folder, PATIENCE, Process, child_argument, eventually, this_test};

/// Once ready it has no descriptor to spare, and each line of its input takes it a phase further.
fn serve() -> ! {
    let plan = Plan::builder().drain_grace(PATIENCE * 2).build().unwrap();
    let mut service = Service::new(Threads).with_plan(plan);
    let lifecycle = service.lifecycle().clone();
    service.on_ready(move || {
        let (usual, current) = (getrlimit(Resource::Nofile), Some(0));
        setrlimit(Resource::Nofile, Rlimit { current, ..usual }).unwrap();
        println!("starved");
        std::thread::spawn(move || {
            std::io::stdin().read_exact(&mut [0]).unwrap();
            lifecycle.drain();
            println!("draining");
            std::io::stdin().read_exact(&mut [0]).unwrap();
            lifecycle.close();
        });
    });
    service.run_and_exit_blocking()
}

#[test]
fn systemd_hears_everything_through_a_full_queue_and_with_no_descriptor_to_spare() {
    if child_argument().is_some() {
        serve();
    }
    let folder = Folder::new();
    let (address, output) = (folder.path("notify"), folder.path("output"));
    let systemd = UnixDatagram::bind(&address).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let fill = || loop {
        let other = UnixDatagram::unbound().unwrap();
        other.set_nonblocking(true).unwrap();
        if other.send_to(b"another service", &address).is_err() {
            break;
        }
    };
    let hears = |message: &str| {
        let mut heard = [0; 64];
        eventually(message, || {
            let length = systemd.recv(&mut heard).unwrap();
            heard[..length].starts_with(message.as_bytes())
        });
    };
    let says = |word| {
        eventually(word, || {
            std::fs::read_to_string(&output).unwrap().contains(word)
        });
    };

    fill();
    let mut command = this_test("child");
    command
        .env("NOTIFY_SOCKET", &address)
        .env("WATCHDOG_USEC", "100000");
    let mut child = Process::spawn(
        command
            .stdout(std::fs::File::create(&output).unwrap())
            .stderr(Stdio::null()),
    );
    says("starved");
    hears("READY=1");
    (0..3).for_each(|_| hears("WATCHDOG=1"));
    fill();
    child.proceed();
    says("draining");
    hears("STOPPING=1");
    child.proceed();
    assert_eq!(child.exit_code(), Some(0));
}
