//! One client's connection, from its request until it closes. No call here blocks.

use std::io::{self, ErrorKind, IoSlice, Read, Write};
use std::net::{IpAddr, Shutdown, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::http::{Answer, MAX_REQUEST_BYTES, Reply, reply_to};
use crate::sys::Interest;

const TIME_TO_ASK: Duration = Duration::from_secs(5);
const TIME_TO_READ: Duration = Duration::from_secs(30);
const TIME_TO_LEAVE: Duration = Duration::from_secs(2);
const MAX_IGNORED_BYTES: usize = 256 << 10;

/// The body of `/metrics`.
pub struct Page {
    pub content_type: &'static str,
    pub text: String,
}

enum Stage {
    Receiving(Vec<u8>),
    /// It has asked for the metrics, and waits for this turn's page.
    Waiting(Reply),
    Sending {
        head: String,
        page: Option<Rc<Page>>,
        sent: usize,
    },
    /// The answer is sent, and further input is discarded. Closing with input unread would reset the connection, and
    /// the client might lose the answer.
    Leaving {
        ignored: usize,
    },
}

pub struct Connection {
    stream: TcpStream,
    pub peer: IpAddr,
    stage: Stage,
    pub deadline: Instant,
    /// When it connected, or last received part of its answer. Sending input slowly does not count as progress.
    pub progressed: Instant,
}

fn is_alive(outcome: io::Result<bool>) -> bool {
    outcome.unwrap_or_else(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted))
}

impl Connection {
    pub fn new(stream: TcpStream, peer: IpAddr) -> io::Result<Self> {
        stream.set_nonblocking(true)?;
        let now = Instant::now();
        Ok(Self { stream, peer, stage: Stage::Receiving(Vec::new()), deadline: now + TIME_TO_ASK, progressed: now })
    }

    pub fn interest(&self) -> (BorrowedFd<'_>, Interest) {
        let is_sending = matches!(self.stage, Stage::Sending { .. });
        (self.stream.as_fd(), if is_sending { Interest::Output } else { Interest::Input })
    }

    pub fn is_answered(&self) -> bool {
        matches!(self.stage, Stage::Leaving { .. })
    }

    /// The page that it keeps in memory.
    pub fn page(&self) -> Option<&Rc<Page>> {
        if let Stage::Sending { page, .. } = &self.stage { page.as_ref() } else { None }
    }

    /// Does a bounded amount of work. Says whether the connection is still wanted.
    pub fn advance(&mut self) -> bool {
        is_alive(if matches!(self.stage, Stage::Sending { .. }) { self.send() } else { self.receive() })
    }

    /// Sends the page, if it asked for one. Says whether the connection is still wanted.
    pub fn offer(&mut self, page: impl FnOnce() -> Rc<Page>) -> bool {
        let Stage::Waiting(reply) = self.stage else { return true };
        is_alive(self.answer(reply, Some(page())))
    }

    /// Handles a missed deadline, by telling a client that is still sending its request that it was too slow.
    pub fn dismiss(&mut self) {
        if matches!(self.stage, Stage::Receiving(_)) {
            let _ = self.answer(Answer::TooSlow.into(), None);
        }
    }

    fn receive(&mut self) -> io::Result<bool> {
        let mut buffer = [0; MAX_REQUEST_BYTES];
        let length = self.stream.read(&mut buffer)?;
        match &mut self.stage {
            _ if length == 0 => Ok(false),
            Stage::Receiving(request) => {
                request.extend_from_slice(&buffer[..length]);
                match reply_to(request) {
                    Some(reply) if reply.answer == Answer::Metrics => self.stage = Stage::Waiting(reply),
                    Some(reply) => return self.answer(reply, None),
                    None => {}
                }
                Ok(true)
            }
            Stage::Leaving { ignored } => {
                *ignored += length;
                Ok(*ignored <= MAX_IGNORED_BYTES)
            }
            Stage::Waiting(_) | Stage::Sending { .. } => Ok(true),
        }
    }

    fn answer(&mut self, Reply { answer, has_body }: Reply, page: Option<Rc<Page>>) -> io::Result<bool> {
        let (_, remark) = answer.wording();
        let head = match &page {
            Some(page) => answer.head(page.content_type, page.text.len()),
            None => answer.head("text/plain; charset=utf-8", remark.len()) + if has_body { remark } else { "" },
        };
        self.stage = Stage::Sending { head, page: page.filter(|_| has_body), sent: 0 };
        self.deadline = Instant::now() + TIME_TO_READ;
        self.send()
    }

    fn send(&mut self) -> io::Result<bool> {
        let Stage::Sending { head, page, sent } = &mut self.stage else { return Ok(true) };
        let (head, body) = (head.as_bytes(), page.as_ref().map_or(&[][..], |page| page.text.as_bytes()));
        let rest = [&head[head.len().min(*sent)..], &body[sent.saturating_sub(head.len())..]];
        *sent += self.stream.write_vectored(&rest.map(IoSlice::new))?;
        self.progressed = Instant::now();
        if *sent == head.len() + body.len() {
            (self.stage, self.deadline) = (Stage::Leaving { ignored: 0 }, self.progressed + TIME_TO_LEAVE);
            self.stream.shutdown(Shutdown::Write)?;
        }
        Ok(true)
    }
}
