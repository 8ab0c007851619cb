//! `serve`: a Prometheus exporter. Its counters stay open, and are read whenever a client asks for `/metrics`.
//!
//! One thread runs everything. `server`, `connection` and `http` handle the clients. `exporter` owns the counters and
//! reopens them as CPUs and cgroups change, and `tally` keeps the totals across that.

mod address;
mod connection;
mod exporter;
mod hotplug;
mod http;
mod meter;
mod occupancy;
mod places;
mod server;
mod share;
mod tally;

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

pub use self::address::listen_address;
pub use self::connection::Page;
use self::exporter::Exporter;
use self::server::Server;
use crate::analysis::counts::View;
use crate::collect::counters::{Request, StatError};
use crate::collect::workload::{ExitWatch, GRACE, Target, WorkloadError, cannot, exec_error, exit_status};
use crate::event_tables::Tables;
use crate::machine::Machine;
use crate::report::serve::Figures;
use crate::sys::{Child, Signals, describe_error};

/// How often to look for the end of a target that has no descriptor to wait on.
const POLL: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum ServeError {
    #[error(transparent)]
    Stat(#[from] StatError),
    #[error(transparent)]
    Workload(#[from] WorkloadError),
    #[error("cannot listen on {address}: {}\n{}", describe_error(.cause), listening_advice(.cause))]
    Listen { address: SocketAddr, cause: io::Error },
    #[error(
        "two different events are both called {0}, and their series could not be told apart\nCount one of them, or give each its own name= term."
    )]
    SameName(String),
}

fn listening_advice(cause: &io::Error) -> &'static str {
    match cause.kind() {
        io::ErrorKind::AddrInUse => "Stop the program that `ss -ltnp` shows there, or give --listen another port.",
        io::ErrorKind::PermissionDenied => "Give --listen a port of 1024 or more.",
        _ => "Give --listen an address of this machine; `ip address` shows them.",
    }
}

pub struct Service<'a> {
    pub machine: &'a Machine,
    pub tables: &'a Tables<'a>,
    pub address: SocketAddr,
    /// What to count. Under `--for-each-cgroup` it has one copy of the events, whose cgroup is replaced for each.
    pub request: Request,
    /// The names and patterns of `--for-each-cgroup`.
    pub cgroups: Vec<String>,
    pub view: View,
    pub visit_cpus: bool,
}

pub trait Frontend {
    fn draw(&self, figures: &[&Figures]) -> Page;
    fn note(&self, text: &str);
    /// The counters are open, and scrapes will be answered.
    fn ready(&self, address: SocketAddr);
}

/// Serves until a signal comes or the target ends. Returns the status to exit with.
pub fn serve(service: &Service, front: &impl Frontend) -> Result<u8, ServeError> {
    let (Request { target, command, .. }, address) = (&service.request, service.address);
    share::require_distinct_names(&service.request)?;
    let listen = |listener: TcpListener| Ok((listener.local_addr()?, Server::new(listener)?));
    let (address, mut server) =
        TcpListener::bind(address).and_then(listen).map_err(|cause| ServeError::Listen { address, cause })?;
    let signals = Signals::take_over().map_err(cannot("set up signal handling"))?;
    let held = (!command.is_empty()).then(|| Child::hold(command, &signals, false));
    let mut child = held.transpose().map_err(exec_error(command))?;
    let watch = ExitWatch::of(target).filter(|_| child.is_none());
    let mut exporter = Exporter::start(service, child.as_ref().filter(|_| *target == Target::Command).map(Child::id))?;
    exporter.notes.drain(..).for_each(|note| front.note(&note));
    child.iter_mut().try_for_each(Child::release).map_err(exec_error(command))?;
    front.ready(address);

    let mut stop = StopConditions { signals, child, watch, stopped: None, is_over: false };
    loop {
        if let Some(status) = stop.end(front)? {
            stop.is_over = true;
            return Ok(status);
        }
        let watched = stop.watch.as_ref().map(ExitWatch::descriptor);
        let others: Vec<_> = watched.flatten().into_iter().chain([stop.signals.as_fd()]).collect();
        let patience = (matches!(watched, Some(None)) || stop.stopped.is_some()).then_some(POLL);
        if server.turn(&others, patience, || front.draw(&exporter.read())).map_err(cannot("wait for a scrape"))? {
            exporter.inspect()?;
            exporter.notes.drain(..).for_each(|note| front.note(&note));
        }
    }
}

/// The things that can end the service: a signal, the command, or the target that it is attached to.
struct StopConditions {
    signals: Signals,
    child: Option<Child>,
    watch: Option<ExitWatch>,
    /// The signal that the command was passed, and when.
    stopped: Option<(i32, Instant)>,
    is_over: bool,
}

/// If the service fails, its command is terminated too.
impl Drop for StopConditions {
    fn drop(&mut self) {
        self.child.iter().filter(|_| !self.is_over).for_each(|child| child.signal(libc::SIGTERM));
    }
}

impl StopConditions {
    /// Returns the status to exit with, or `None` while the service should go on.
    fn end(&mut self, front: &impl Frontend) -> Result<Option<u8>, StatError> {
        let Some(child) = &mut self.child else {
            let has_ended = self.watch.as_mut().is_some_and(ExitWatch::all_ended);
            has_ended.then(|| front.note("The target has ended."));
            return Ok((has_ended || self.signals.next_stop().is_some()).then_some(0));
        };
        while let Some(signal) = self.signals.next_stop() {
            if !signal.from_terminal {
                child.signal(signal.number);
                self.stopped.get_or_insert((signal.number, Instant::now()));
            }
        }
        let ended = child.try_wait().map_err(cannot("wait for the command"))?.map(|exit| exit.status);
        let ignored = self.stopped.filter(|(_, since)| ended.is_none() && since.elapsed() >= GRACE);
        if ignored.is_some() {
            front.note(&format!(
                "The command (pid {}) outlived the signal to stop it, and is still running.",
                child.id()
            ));
        }
        Ok((ended.is_some() || ignored.is_some()).then(|| exit_status(ended, ignored.map(|(signal, _)| signal), true)))
    }
}
