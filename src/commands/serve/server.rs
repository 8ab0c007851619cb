//! A small HTTP server that serves all its clients from one thread, with `poll`.
//!
//! Every socket is non-blocking and has a deadline, so a slow client cannot hold up the others. The number of
//! connections and the memory of unsent pages are bounded. At either limit an old connection is dropped, so idle
//! clients cannot keep a new one out.

use std::cmp::Reverse;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, TcpListener};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::connection::{Connection, Page};
use crate::sorting::SortedMap;
use crate::sys::{self, Interest};

pub const MAX_CONNECTIONS: usize = 128;
/// The most memory for pages that clients have not finished reading. A single page may exceed it.
const MAX_HELD_BYTES: usize = 64 << 20;
/// This is high, so that queued requests share few pages. It is below [`MAX_CONNECTIONS`], so that a new client is
/// polled before later ones can evict it.
const ACCEPTS_PER_TURN: usize = MAX_CONNECTIONS / 2;
const PAUSE_WITHOUT_RESOURCES: Duration = Duration::from_millis(20);

pub struct Server {
    listener: TcpListener,
    connections: Vec<Connection>,
}

impl Server {
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        sys::lengthen_backlog(&listener)?;
        Ok(Self { listener, connections: Vec::new() })
    }

    /// Runs one turn of the loop. It waits for a client, for input on one of `others`, or until `patience` has passed,
    /// and then does all that can be done without blocking. Returns whether any client asked for the metrics.
    ///
    /// All the requests of one turn share one page, so many clients cost no more readings than one does.
    pub fn turn(
        &mut self,
        others: &[BorrowedFd],
        patience: Option<Duration>,
        mut collect: impl FnMut() -> Page,
    ) -> io::Result<bool> {
        let inputs = [self.listener.as_fd()].into_iter().chain(others.iter().copied()).map(|fd| (fd, Interest::Input));
        let watched: Vec<_> = self.connections.iter().map(Connection::interest).chain(inputs).collect();
        let deadline = self.connections.iter().map(|connection| connection.deadline).min();
        let timeout = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let mut ready = sys::wait_for(&watched, timeout.into_iter().chain(patience).min())?.into_iter();

        let (now, mut page) = (Instant::now(), None);
        self.connections.retain_mut(|connection| ready.next() != Some(true) || connection.advance());
        if ready.next() == Some(true) {
            self.accept();
        }
        // The counters are read after the last request, so no page is older than its request.
        self.connections.retain_mut(|connection| {
            let is_wanted = connection.offer(|| page.get_or_insert_with(|| Rc::new(collect())).clone());
            let is_late = is_wanted && connection.deadline <= now;
            if is_late {
                connection.dismiss();
            }
            is_wanted && !is_late
        });
        let was_scraped = page.take().is_some();
        if was_scraped {
            self.limit_memory();
        }
        Ok(was_scraped)
    }

    fn accept(&mut self) {
        for _ in 0..ACCEPTS_PER_TURN {
            match self.listener.accept().and_then(|(stream, peer)| Connection::new(stream, peer.ip())) {
                Ok(mut connection) => {
                    if !connection.advance() {
                        continue;
                    } else if self.connections.len() == MAX_CONNECTIONS {
                        self.evict(|_| true);
                    }
                    self.connections.push(connection);
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if lacks_resources(&error) && !self.evict(|_| true) => {
                    return std::thread::sleep(PAUSE_WITHOUT_RESOURCES);
                }
                // Any other error belongs to a client that has already left.
                Err(_) => {}
            }
        }
    }

    /// Drops one connection, and returns whether there was one to drop. It prefers one that has had its answer, and
    /// then the longest idle one of the peer with the most connections.
    fn evict(&mut self, is_candidate: impl Fn(&Connection) -> bool) -> bool {
        let candidates = || self.connections.iter().enumerate().filter(|(_, connection)| is_candidate(connection));
        let mut held: SortedMap<IpAddr, usize> = SortedMap::default();
        candidates().for_each(|(_, connection)| *held.entry(connection.peer).or_default() += 1);
        let worst = candidates().max_by_key(|(_, it)| (it.is_answered(), held[&it.peer], Reverse(it.progressed)));
        worst.map(|(position, _)| position).map(|position| self.connections.swap_remove(position)).is_some()
    }

    fn limit_memory(&mut self) {
        loop {
            let pages = self.connections.iter().filter_map(Connection::page);
            let sizes: SortedMap<_, _> = pages.map(|page| (Rc::as_ptr(page), page.text.len())).collect();
            if sizes.len() < 2 || sizes.values().sum::<usize>() <= MAX_HELD_BYTES {
                return;
            }
            self.evict(|connection| connection.page().is_some());
        }
    }
}

fn lacks_resources(error: &io::Error) -> bool {
    matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOBUFS | libc::ENOMEM))
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

    use super::*;

    /// Far more than a socket takes at once.
    const PAGE_BYTES: usize = 24 << 20;

    fn turn(server: &mut Server) -> bool {
        let page = || Page { content_type: "text/plain", text: "x".repeat(PAGE_BYTES) };
        server.turn(&[], Some(Duration::from_millis(10)), page).unwrap()
    }

    fn ask(server: &mut Server) -> TcpStream {
        let mut client = TcpStream::connect(server.listener.local_addr().unwrap()).unwrap();
        client.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
        while !turn(server) {}
        client
    }

    #[test]
    fn clients_that_do_not_read_hold_bounded_memory_and_delay_nobody() {
        let mut server = Server::new(TcpListener::bind("127.0.0.1:0").unwrap()).unwrap();
        let _stalled: Vec<TcpStream> = (0..5).map(|_| ask(&mut server)).collect();
        assert_eq!(server.connections.len(), MAX_HELD_BYTES / PAGE_BYTES);
        let mut client = ask(&mut server);
        let reader = std::thread::spawn(move || {
            let mut answer = String::new();
            client.read_to_string(&mut answer).unwrap();
            answer.split_once("\r\n\r\n").unwrap().1.len()
        });
        while !reader.is_finished() {
            turn(&mut server);
        }
        assert_eq!(reader.join().unwrap(), PAGE_BYTES);
    }
}
