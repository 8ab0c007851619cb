//! As much HTTP as a scrape needs: one request on each connection, and no request body.

use httparse::{EMPTY_HEADER, Error, Request, Status};

pub const MAX_REQUEST_BYTES: usize = 8 << 10;
const MAX_HEADERS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Metrics,
    Index,
    Malformed,
    NotFound,
    WrongMethod,
    TooSlow,
    TooLarge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reply {
    pub answer: Answer,
    /// False for HEAD.
    pub has_body: bool,
}

impl From<Answer> for Reply {
    fn from(answer: Answer) -> Self {
        Self { answer, has_body: true }
    }
}

/// `None` while more of the request has to come.
pub fn reply_to(received: &[u8]) -> Option<Reply> {
    let mut headers = [EMPTY_HEADER; MAX_HEADERS];
    let mut request = Request::new(&mut headers);
    let answer = match request.parse(&received[..received.len().min(MAX_REQUEST_BYTES)]) {
        Ok(Status::Partial) if received.len() < MAX_REQUEST_BYTES => return None,
        Ok(Status::Partial) | Err(Error::TooManyHeaders) => Answer::TooLarge,
        Err(_) => Answer::Malformed,
        Ok(_) if !matches!(request.method, Some("GET" | "HEAD")) => Answer::WrongMethod,
        Ok(_) => match request.path.map(path_of) {
            Some("/metrics") => Answer::Metrics,
            Some("/") => Answer::Index,
            _ => Answer::NotFound,
        },
    };
    Some(Reply { answer, has_body: request.method != Some("HEAD") })
}

/// Returns the path of a request's target, without its query or the host name that a proxy may leave in.
fn path_of(target: &str) -> &str {
    let target = target.split('?').next().unwrap_or(target);
    target.strip_prefix("http://").map_or(target, |rest| rest.find('/').map_or("/", |start| &rest[start..]))
}

impl Answer {
    /// The status, and the body of any answer but the metrics.
    pub fn wording(self) -> (&'static str, &'static str) {
        match self {
            Self::Metrics => ("200 OK", ""),
            Self::Index => ("200 OK", "This is percache. Its counters are at /metrics.\n"),
            Self::Malformed => ("400 Bad Request", "That is not HTTP/1.1 or 1.0. There is no TLS here.\n"),
            Self::NotFound => ("404 Not Found", "The counters are at /metrics.\n"),
            Self::WrongMethod => ("405 Method Not Allowed", "Use GET or HEAD.\n"),
            Self::TooSlow => ("408 Request Timeout", "The request took too long to arrive.\n"),
            Self::TooLarge => ("431 Request Header Fields Too Large", "The limits are 8 KiB and 64 headers.\n"),
        }
    }

    pub fn head(self, content_type: &str, length: usize) -> String {
        format!(
            "HTTP/1.1 {}\r\nContent-Type: {content_type}\r\nContent-Length: {length}\r\nAllow: GET, HEAD\r\n\
             X-Content-Type-Options: nosniff\r\nConnection: close\r\n\r\n",
            self.wording().0
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const SCRAPE: &[u8] = b"GET http://host:9890/metrics?a=/ HTTP/1.1\r\nHost: host\r\nAccept: */*\r\n\r\n";

    #[test]
    fn a_request_is_answered_once_it_is_whole() {
        assert!((0..SCRAPE.len()).all(|length| reply_to(&SCRAPE[..length]).is_none()));
        assert_eq!(reply_to(SCRAPE), Some(Answer::Metrics.into()));
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn nothing_waits_beyond_the_limit(kept in 0..SCRAPE.len(), noise: Vec<u8>, filler: u8) {
            let mut request = [&SCRAPE[..kept], &noise].concat();
            request.resize(MAX_REQUEST_BYTES, filler);
            prop_assert!(reply_to(&request).is_some());
        }
    }
}
